"""From a graph to recipes, in the order in which they can be built."""

from dataclasses import replace

from rocforge.products import product_named
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.glibc_compat import compat_recipe
from rocforge.recipe.mutexes import mutex_recipes
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.spec import repackaged
from rocforge.recipe.tool import tool_recipe
from rocforge.resolve.graph import Graph, Node
from rocforge.resolve.request import DEFAULT_TARGET
from rocforge.system.cache import digest


def render(graph: Graph, context: RecipeContext) -> list[Recipe]:
    own = [recipe for node in graph for recipe in recipes_of(node, context)]
    uses_compat = any(node.info.uses_glibc_compat for node in graph)
    compat = [compat_recipe(is_standalone=not context.builder)] if uses_compat else []
    return [*mutex_recipes(graph.platform), *compat, *own]


def render_standalone(graph: Graph) -> list[Recipe]:
    """Recipes that plain conda-build can build, the repackaging tool's first."""
    return [tool_recipe(), *render(graph, RecipeContext())]


def recipes_of(node: Node, context: RecipeContext) -> list[Recipe]:
    if node.product:
        return product_named(node.name).recipes(node, context)
    return [context.recipe(spec) for spec in repackaged(node)]


def with_inputs(graph: Graph) -> Graph:
    """Give each product of a freshly resolved graph the hash of its inputs.

    A package's own hash is known only once its ROCm has been measured. This one needs no ROCm, so
    that `matrix` can compare it with a channel's. It is the hash of the recipes that the catalog
    alone gives for the product and all under it, with one fixed GPU and Python.
    """
    platform = replace(graph.platform, targets=(DEFAULT_TARGET,), prune=True)
    fixed = graph.map(
        lambda node: replace(
            node, platform=platform, pythons=(node.default_python,) if node.pythons else ()
        )
    )
    stems = {node.name: [r.stem for r in recipes_of(node, RecipeContext())] for node in fixed}

    def with_hash(node: Node) -> Node:
        names = sorted(stem for each in (*node.all_deps, node) for stem in stems[each.name])
        return replace(node, inputs=digest(names)) if node.product else node

    return graph.map(with_hash)
