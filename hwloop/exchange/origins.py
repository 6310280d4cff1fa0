"""Noting in an export which capture and which points it came from."""

from hwloop.capture.reader import Capture, Point
from hwloop.formats.origin import Origin, PointOrigin


def point_origin(point: Point) -> PointOrigin:
    return PointOrigin(
        index=point.index, bench=point.attributes["bench"], stream_point=point.attributes.get("point", 0)
    )


def capture_origin(capture: Capture, points: list[Point]) -> Origin:
    origins = [point_origin(point) for point in points]
    return Origin(simulated=capture.simulated, bench=capture.attributes["bench"], points=origins)
