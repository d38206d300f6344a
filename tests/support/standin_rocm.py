"""A small stand-in for AMD's /opt/rocm-X.Y.Z that can be moved, and runs with no namespaces.

It is the packages of `support.standin_packages`, installed as dpkg would install them.
"""

from rocforge.progress import Progress
from rocforge.system import cache
from support import amd
from support import standin_parts as parts
from support.standin_compiler import compiler_root, host_path
from support.standin_packages import REAL_LIBRARIES, link_within, standin_packages
from support.standin_parts import LIBRARIES, share


def standin_rocm(settings, version="5.4.2", *, tinfo=6, packages=None):
    """The path of a cached tree, which tests must not change: `copy_of` gives one that they may.

    With `tinfo=5` it is as on CentOS 7, where comgr links libtinfo.so.5. `packages` are AMD's
    packages to install, with their dependencies; the default is all of them.
    """
    release = amd.describe(version, "centos7" if tinfo == 5 else "ubuntu")
    contents = standin_packages(settings, release)
    system = {name for name, package in release.packages.items() if package.system}
    in_use = {library.package for library in release.libraries.values()}
    names = sorted(release.closure(packages or release.packages) - system | system & in_use)
    tree = f"rocm-{release.version.full}"

    def make(folder):
        for name in names:
            share(contents / name, folder / tree)
        for name in names:
            for link, target in release.packages[name].postinst.items():
                link_within(folder / tree, link, target)
        _add_system_libraries(folder / tree, settings)

    key = cache.digest(contents.name, names, parts.content_of(__file__))
    return cache.ensure(settings.cache / "tests" / f"{tree}-{key}", make, Progress()) / tree


def copy_of(tree, folder):
    """`tree` again inside `folder`, through hard links: replace a file, never write into it."""
    share(tree, folder / tree.name)
    return folder / tree.name


def _add_system_libraries(tree, settings):
    """Put what the real HIP and HSA link, such as libdrm, in lib/, as the host may not have it."""
    root = compiler_root(settings)
    hip = host_path(root, f"{LIBRARIES}/{REAL_LIBRARIES['amdhip64']}")
    for soname, source in parts.dependencies(root, [hip]).items():
        if soname not in REAL_LIBRARIES.values():
            edits = [["--set-rpath", "$ORIGIN"]]
            parts.patched_copy(source, tree / "lib" / soname, edits, settings)
            package = root.owner(f"{LIBRARIES}/{soname}").name
            licence = host_path(root, f"/usr/share/doc/{package}/copyright")
            share(licence, tree / "share/doc" / package / "copyright")
