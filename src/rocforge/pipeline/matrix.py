"""Builds split into jobs that can run on different machines, meeting in a channel."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rocforge.catalog.model import CxxAbi
from rocforge.channel.records import Record
from rocforge.channel.stores import Store
from rocforge.pipeline.reuse import Published
from rocforge.resolve.naming import variant, variant_of
from rocforge.resolve.plan import Plan


@dataclass(frozen=True)
class MatrixJob:
    """One product for one release and one Python, with all the targets of the plan."""

    plan: Plan
    what: str
    python: str | None
    needs: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        python = f"-py{self.python}" if self.python else ""
        return f"{self.what}-rocm{self.plan.rocm.release}{python}"

    def to_json(self) -> dict[str, Any]:
        request = self.plan.request
        return {
            "id": self.id,
            "what": self.what,
            "rocm": str(request.rocm),
            "arch": ",".join(map(str, self.plan.targets)),
            "python": self.python or "",
            "supplier": self.plan.supplier,
            "from": request.origin,
            "profile": request.profile,
            "needs": self.needs,
        }

    def arguments(self) -> list[str]:
        """For `rocforge build`. What was left open stays so, as workers may have ROCm installed."""
        request, fields = self.plan.request, self.to_json()
        options = {
            **{name: fields[name] for name in ("rocm", "arch", "python", "from", "profile")},
            "supplier": request.supplier,
            "os": request.system and request.system.name,
            "build-number": self.plan.build_number_of(self.what),
            "source": self._is_custom and request.source,
            "cxx-abi": self._has_old_abi and request.cxx_abi,
        }
        return [
            self.what,
            *(f"--{name}={value}" for name, value in options.items() if value),
            *(f"--patch={patch}" for patch in self.plan.patches_of(self.what)),
            *([] if request.prune else ["--no-prune"]),
        ]

    def is_in(self, records: Mapping[str, Record]) -> bool:
        """Judged by name, version and build string up to its hash, which only a build knows."""
        plan = self.plan
        if self._is_custom or plan.patches_of(self.what):
            return False
        # A repackaged product has whatever version the supplier has.
        compiled = plan.is_compiled(self.what)
        offered = {
            variant_of(record["build"])
            for record in records.values()
            if record["name"] == plan.package_name(self.what)
            and (not compiled or record["version"] == plan.source_of(self.what).version)
            and record["build_number"] % 100 >= plan.build_number_of(self.what)
        }
        return all(
            variant(plan, self.what, targets, self.python) in offered
            for targets in plan.target_sets
        )

    @property
    def _has_old_abi(self) -> bool:
        return self.what == self.plan.product.name and self.plan.request.cxx_abi is not CxxAbi.CXX11

    @property
    def _is_custom(self) -> bool:
        return self.what == self.plan.product.name and self.plan.request.source is not None


def jobs_for(plans: Iterable[Plan]) -> list[MatrixJob]:
    """Each comes after those that it needs."""
    jobs: dict[str, MatrixJob] = {}
    for plan in plans:
        for job in _jobs_of(plan):
            jobs.setdefault(job.id, job)
    return list(jobs.values())


def still_to_do(jobs: Sequence[MatrixJob], store: Store, label: str) -> list[MatrixJob]:
    releases = {job.plan.rocm for job in jobs}
    published = {rocm: Published.read(store, rocm, label).records for rocm in releases}
    ids = {job.id for job in jobs if job.is_in(published[job.plan.rocm])}
    return [
        replace(job, needs=tuple(need for need in job.needs if need not in ids))
        for job in jobs
        if job.id not in ids
    ]


def _jobs_of(plan: Plan) -> Iterator[MatrixJob]:
    for what in plan.products:
        under = [
            MatrixJob(plan, name, None).id for name in plan.needs(what) if name in plan.products
        ]
        first, *others = plan.pythons if plan.table.products[what].per_python else [None]
        yield (job := MatrixJob(plan, what, first, tuple(under)))
        # The first makes what all Pythons share.
        yield from (MatrixJob(plan, what, python, (job.id,)) for python in others)
