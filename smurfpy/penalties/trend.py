"""sum(w |change of slope|): fusion of a curve's slopes, with 0 beyond both ends."""

from smurfpy.arrays import Floats
from smurfpy.penalties.graph import Graph


class Trend(Graph):
    """Ties between slopes are exact, so the knots of the curve are too."""

    def metric(self, diagonal: Floats) -> Floats:
        # The segments' columns are highly correlated. A short step here avoids backtracking.
        return super().metric(diagonal) * max(1.0, self.size / 2)
