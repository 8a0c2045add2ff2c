from hypothesis import given
from hypothesis import strategies as st

from gitsync.base.graphs import on_or_behind_a_circle, reachable

nodes = st.integers(0, 7)


@given(st.dictionaries(nodes, st.sets(nodes, max_size=2)))
def test_what_is_on_or_behind_a_circle_is_what_a_circle_leads_to(links):
    behind = {node: reachable(node, lambda one: links.get(one, ())) for node in links}
    assert on_or_behind_a_circle(links) == set().union(*(found for node, found in behind.items() if node in found))
