import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.agent.nodes.link import Link, with_secrets, without_secrets
from facejob.base.threads import in_background
from facejob.store.logs import NodeFilter, node_prefix


def _meet(leads_key, followers_key):
    with socket.create_server(("127.0.0.1", 0)) as server:
        follower = in_background(
            lambda: Link(socket.create_connection(server.getsockname()), followers_key, leads=False)
        )
        return Link(server.accept()[0], leads_key, leads=True), follower.result()


def test_messages_arrive_until_the_link_is_closed():
    lead, follower = _meet("key", "key")
    follower.send("log", b"a\nb", path="\udcff")
    follower.close()
    assert list(lead.messages()) == [("log", {"path": "\udcff"}, b"a\nb")]


def test_a_node_of_another_run_is_turned_away():
    with pytest.raises(OSError, match="not of this run"):
        _meet("key", "other")


@given(st.text("abc "), st.dictionaries(st.sampled_from("XYZ"), st.text("abc", max_size=3)))
def test_secrets_are_taken_out_and_put_back(text, secrets):
    sent = without_secrets(text, secrets)
    assert with_secrets(sent, secrets) == text and not any(value and value in sent for value in secrets.values())


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 11]), st.sampled_from([b"", b"[", b"[node", b"a\rb"]))), st.integers(1, 9)
)
def test_a_nodes_lines_are_found_however_the_log_is_cut(lines, size):
    log = b"".join(node_prefix(node) * bool(node) + text + b"\n" for node, text in lines)
    for wanted in 0, 1, 11:
        only = NodeFilter(wanted)
        kept = b"".join(only.feed(log[at : at + size]) for at in range(0, len(log), size))
        assert kept == b"".join(text + b"\n" for node, text in lines if node == wanted)
