"""Places the layers of a model on a page, with grandalf's Sugiyama layout."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout

_WIDTH, _HEIGHT = 220, 40
_GAP_X, _GAP_Y = 28, 20


class _EdgeView:
    points: Sequence[tuple[float, float]] = ()

    def setpath(self, points: Sequence[tuple[float, float]]) -> None:
        self.points = points


def lay_out(count: int, edges: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """The centre of each node and the points of each edge. Edges run from lower to higher nodes."""
    vertices = [Vertex(index) for index in range(count)]
    for vertex in vertices:
        vertex.view = SimpleNamespace(w=_WIDTH, h=_HEIGHT, xy=(0, 0))
    links = [Edge(vertices[a], vertices[b]) for a, b in edges]
    for link in links:
        link.view = _EdgeView()

    # Parts that are not connected go one below another.
    top = 0.0
    for part in Graph(vertices, links).C:
        if len(part.sV) > 1:
            layout = SugiyamaLayout(part)
            layout.xspace, layout.yspace = _GAP_X, _GAP_Y
            layout.init_all(roots=[v for v in part.sV if not v.e_in()], inverted_edges=[])
            layout.draw()
        shift = top - min(vertex.view.xy[1] for vertex in part.sV)
        for vertex in part.sV:
            vertex.view.xy = (vertex.view.xy[0], vertex.view.xy[1] + shift)
        for link in part.sE:
            link.view.points = [(x, y + shift) for x, y in link.view.points]
        top = max(vertex.view.xy[1] for vertex in part.sV) + _HEIGHT + _GAP_Y
    return {
        "size": [_WIDTH, _HEIGHT],
        "nodes": [vertex.view.xy for vertex in vertices],
        "edges": [link.view.points for link in links],
    }
