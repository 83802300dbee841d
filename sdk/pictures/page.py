"""A picture as one web page that can be turned and zoomed, through plotly. It needs no other file and no network."""

from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
import plotly.io
from matplotlib import colormaps

from sdk.pictures.picture import Camera, Panel, Picture
from sdk.quality.columns import printable

MOST_POINTS = 120_000
_DOTS_ACROSS = 400  # of plotly's size 1, along the cloud's diagonal as the page opens
# The policy lets nothing be fetched or sent. Plotly's WebGL library writes its drawing code as it runs.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline';
    img-src data: blob:">
<title>{title}</title>
<style>
body {{ margin: 0; height: 100vh; display: flex; flex-direction: column; font: 14px system-ui, sans-serif }}
h1, p {{ margin: 8px 16px; overflow-wrap: anywhere }}
h1 {{ font-size: 18px }}
main {{ flex: 1; min-height: 0 }}
main > div {{ height: 100% }}
</style>
<h1>{title}</h1>
<p>{caption} The axes are in {unit} from ({origin}). Drag to turn, scroll to zoom, and right-drag to move.</p>
<main>{plot}</main>
</html>
"""
_CONFIG = {"displaylogo": False, "modeBarButtons": [["toImage", "resetCameraLastSave3d"]]}


def write(picture: Picture, path: Path) -> None:
    figure, count = go.Figure(layout={"template": "plotly_white", "showlegend": False}), len(picture.panels)
    figure.update_layout(margin={"l": 0, "r": 0, "t": 0, "b": 0})
    scenes = [f"scene{number + 1 if number else ''}" for number in range(count)]
    figure.add_traces([_dots(panel, scene) for panel, scene in zip(picture.panels, scenes, strict=True)])
    for number, (panel, scene) in enumerate(zip(picture.panels, scenes, strict=True)):
        left, right = number / count, (number + 1) / count - 0.08 * bool(panel.scale)
        figure.update_layout({scene: _scene(panel, picture.camera) | {"domain": {"x": [left, right]}}})
        figure.add_annotation(text=panel.title, x=(left + right) / 2, y=1, xanchor="center", showarrow=False)
        figure.add_traces(_keys(panel, scene, right))
    figure.update_annotations(xref="paper", yref="paper")
    drawn = figure.to_dict()
    for trace, panel in zip(drawn["data"], picture.panels, strict=False):
        trace["marker"]["color"] = _hex(panel.colours)  # set late, as plotly would check them one by one
    plot = plotly.io.to_html(drawn, _CONFIG, include_plotlyjs=True, full_html=False, validate=False, div_id="picture")
    origin = ", ".join(f"{each + 0:.12g}" for each in picture.origin)
    texts = {"title": escape(printable(picture.title)), "caption": escape(picture.caption)}
    path.write_text(_PAGE.format(**texts, unit=picture.unit, origin=origin, plot=plot), encoding="utf-8")


def _hex(colours: Any) -> list[str]:
    return np.char.mod("#%06x", np.rint(colours * 255).astype(int) @ [1 << 16, 1 << 8, 1]).tolist()


def _dots(panel: Panel, scene: str) -> go.Scatter3d:
    x, y, z = panel.points.T.astype(np.float32)
    diagonal = np.linalg.norm(np.ptp(panel.points, axis=0)) or 1
    reading = f"<br>{panel.scale.label}: %{{customdata:.3g}}" if panel.scale else ""
    return go.Scatter3d(
        x=x,
        y=y,
        z=z,
        scene=scene,
        mode="markers",
        marker={"size": float(np.clip(_DOTS_ACROSS * panel.dot_width() / diagonal, 1.5, 12))},
        customdata=None if panel.values is None else panel.values.astype(np.float32),
        hovertemplate=f"%{{x:.3f}}, %{{y:.3f}}, %{{z:.3f}}{reading}<extra></extra>",
    )


def _keys(panel: Panel, scene: str, right: float) -> list[go.Scatter3d]:
    """The colour bar, on a trace with no points, and the arrow."""
    traces, common = [], {"scene": scene, "hoverinfo": "skip"}
    if scale := panel.scale:
        marker = {
            "color": [scale.low],
            "cmin": scale.low,
            "cmax": scale.high,
            "colorscale": _hex(colormaps[scale.colour_map](np.linspace(0, 1, 16))[:, :3]),
            "colorbar": {"title": {"text": scale.label, "side": "right"}, "x": right, "len": 0.6, "thickness": 16},
        }
        traces.append(go.Scatter3d(x=[None], y=[None], z=[None], mode="markers", marker=marker, **common))
    if panel.arrow is not None:
        x, y, z = np.outer(panel.arrow, [0, 1])
        traces.append(go.Scatter3d(x=x, y=y, z=z, mode="lines", line={"color": "red", "width": 6}, **common))
    return traces


def _scene(panel: Panel, camera: Camera) -> dict[str, Any]:
    """A metre is equally long on all three axes, even where the cloud is flat."""
    ends = panel.points if panel.arrow is None else np.vstack([panel.points, panel.arrow])
    margin = 0.02 * (np.ptp(ends, axis=0).max() or 1)
    low, high = ends.min(0) - margin, ends.max(0) + margin
    sides = (high - low) / np.linalg.norm(high - low)
    # Plotly keeps Z upright, and cannot from straight above.
    eye = 1.25 * Camera(camera.azimuth, np.clip(camera.elevation, -89.9, 89.9)).axes()[2]
    axes = {f"{name}axis": {"range": [low[i], high[i]], "showspikes": False} for i, name in enumerate("xyz")}
    return axes | {"aspectmode": "manual", "aspectratio": _xyz(sides), "camera": {"eye": _xyz(eye)}}


def _xyz(vector: Any) -> dict[str, float]:
    return dict(zip("xyz", vector.tolist(), strict=True))
