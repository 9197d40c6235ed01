"""Getting a staged folder ready for its job, and telling what the job makes from what it was given."""

from collections.abc import Callable

from facejob.agent.job.restoring import answer_to_earlier_paths
from facejob.agent.job.staging import Staged
from facejob.agent.outputs.tree import Tree
from facejob.agent.outside.files import Outside
from facejob.providers.host_folder import HostFolder
from facejob.records.spec import Spec
from facejob.store.upload import stamp_of


def job_tree(
    spec: Spec, folder: HostFolder, staged: Staged, outside: Outside, say: Callable[[str], None], *, in_container: bool
) -> tuple[Tree, dict[str, int]]:
    """Also returns the stamps of the code, which is no output."""
    restored = staged.restored
    for note in (*(restored.notes if restored else ()), *outside.put_back()):
        say(note)
    answer_to_earlier_paths(spec.earlier_folders, folder, in_container=in_container)
    tree, entries = Tree(folder.work, spec), restored.entries if restored else {}
    shipped = {name: stamp_of(found) for name, _, found in tree.walk() if name not in entries}
    tree.leave_out_code(shipped, staged.code_hashes)
    tree.outside = outside
    outside.begin()
    return tree, shipped
