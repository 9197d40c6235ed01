"""What a host is sent of facejob."""

import io
import zipfile

import grimp

from facejob.images.recipe import agent_zip


def test_it_has_every_module_that_the_agent_can_import():
    graph = grimp.build_graph("facejob", exclude_type_checking_imports=True, cache_dir=None)
    # The registries name their back ends as text.
    roots = ("facejob.agent", "facejob.store.backends", "facejob.inputs")
    needed = {module for root in roots for module in graph.find_upstream_modules(root, as_package=True)}
    names = zipfile.ZipFile(io.BytesIO(agent_zip())).namelist()
    shipped = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in names}
    assert len(needed) > 20 and needed <= shipped
