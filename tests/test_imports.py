"""import-linter orders the folders. This also sees a cycle that runs through a package's `__init__`."""

from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_no_modules_import_each_other_even_in_functions_or_for_types():
    graph = grimp.build_graph("ivralo", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "ivralo.actors.coding.undo" in imports["ivralo.actors.session.session"], "an import inside a function"
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_actors_holds_at_most_eight_files_of_its_own():
    assert 0 < len(list((Path(__file__).parents[1] / "actors").glob("*.py"))) <= 8
