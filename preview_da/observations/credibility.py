"""The errors and biases of the reports, learned as a run goes.

With the innovation d and the residual a that the analysis leaves, d·a estimates a report's error
variance (Desroziers et al. 2005). It is averaged for each field, and for each station about that.
A station's bias is the mean of its residuals, times the chance that so large a mean is no accident.
A report teaches as much as its `share`: one that the analysis must follow says little of itself.
An error that lasts is taken into the forecast, where these statistics miss it. So no variance is
lowered to less than a few times that of the analysis without the report.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from preview_da.observations.streams import Observations

# In reports: the weight of what is stated, and the most that is remembered.
FIELD_PRIOR, FIELD_MEMORY = 10.0, 800.0
STATION_PRIOR, STATION_MEMORY = 20.0, 60.0
LONGEST_MEMORY = 60.0  # Arrivals, for a field that has few reports.
BIASED, BIAS_SIZE = 0.03, 4.0  # The share of stations that have a bias, and its RMS in errors.
DISCERNIBLE = 3.0  # Those few times.
OVERTURNED = 1.5  # The growth of the squared errors at which its arrival is worth analysing again.
MOST_FACTOR = 100.0  # By which a variance may differ from the stated one, or from its last value.
STATIONS_A_CELL, SAME_PLACE = 8, 0.01  # That are told apart by position, to that part of a cell.
MOST_STATIONS = 2**22
MEAN_LOG_SQUARE = -1.27  # Of a standard normal number.
HASH = 2654435761  # Knuth's multiplier.


class Tally(NamedTuple):
    """Running means `values[key, column]`, and the `weight[key]` behind each."""

    values: Array
    weight: Array

    @classmethod
    def empty(cls, keys: int, columns: int) -> Tally:
        """With no weight."""
        return cls(jnp.zeros((keys, columns)), jnp.zeros(keys))

    def added(self, keys: Array, weights: Array, values: Array, most: Array | float) -> Tally:
        """With `values[report, column]`. The past gives way, so that no weight exceeds `most`."""
        new = jax.ops.segment_sum(weights, keys, len(self.weight))
        sums = jax.ops.segment_sum(weights[:, None] * values, keys, len(self.weight))
        total = jnp.maximum(jnp.minimum(self.weight + new, most), new)
        step = (sums - new[:, None] * self.values) / jnp.where(new > 0, total, 1)[:, None]
        return Tally(self.values + step, jnp.where(new > 0, total, self.weight))

    def about(self, keys: Array, prior: Array, weight: float) -> Array:
        """The first columns at `keys`, drawn toward a `prior` of that `weight`."""
        own = self.weight[keys, None]
        return prior + own / (own + weight) * (self.values[keys, : prior.shape[-1]] - prior)


class Keys(NamedTuple):
    """For each report: its `field`, its `spot` (a cell of that field), and its `station`."""

    field: Array
    spot: Array
    station: Array


class Departures(NamedTuple):
    """Of an arrival as it was used: y − H(forecast) and y − H(analysis), where `kept`.

    `share` is the part of an error in the report alone that the analysis does not follow.
    """

    kept: Array
    innovation: Array
    residual: Array
    share: Array

    @classmethod
    def of(cls, arrival: Observations, before: Array, after: Array, share: Array) -> Departures:
        """From the states `before` and `after` the analysis of `arrival`."""
        return cls(arrival.mask, arrival.innovation(before), arrival.innovation(after), share)


def keys_of(arrival: Observations, shape: tuple[int, ...]) -> Keys:
    """For the reports of one frame, and a state of that `shape`."""
    field, positions = jnp.ravel(arrival.fields), arrival.where.reshape(arrival.mask.size, -1)
    cell = jnp.rint(positions).astype(int)
    spot = jnp.ravel_multi_index((*cell.T, field), shape, mode="clip")
    code = jnp.zeros(len(spot), "uint32")
    for offset in jnp.rint((positions - cell) / SAME_PLACE).astype("int32").astype("uint32").T:
        code = (code + offset) * np.uint32(HASH)
    way = (code // (2**32 // STATIONS_A_CELL)).astype(int)
    return Keys(field, spot, (spot * STATIONS_A_CELL + way) % MOST_STATIONS)


class Credibility(NamedTuple):
    """Variances are factors on the stated ones, and biases are in the reports' units.

    fields     each one's variance, and the least that can be discerned
    stations   the same two, and the mean residual
    scatter    for each field, the variance among reports from one spot
    """

    fields: Tally
    stations: Tally
    scatter: Tally

    @classmethod
    def as_stated(cls, shape: tuple[int, ...]) -> Credibility:
        """Before any report of a state of that `shape`."""
        stations = min(int(np.prod(shape)) * STATIONS_A_CELL, MOST_STATIONS)
        return cls(Tally.empty(shape[-1], 2), Tally.empty(stations, 3), Tally.empty(shape[-1], 1))

    def _factors(self, keys: Keys) -> tuple[Array, Array]:
        """Of each report's field, and of its station."""
        of_field = self.fields.about(keys.field, jnp.ones(2), FIELD_PRIOR)
        of_station = self.stations.about(keys.station, of_field, STATION_PRIOR)
        bounds = 1 / MOST_FACTOR, MOST_FACTOR
        return of_field.max(1).clip(*bounds), of_station.max(1).clip(*bounds)

    def _bias(self, keys: Keys, variance: Array) -> Array:
        mean, count = self.stations.values[keys.station, -1], self.stations.weight[keys.station]
        believed = count * BIAS_SIZE**2 / (1 + count * BIAS_SIZE**2)
        evidence = believed * count * mean**2 / jnp.where(variance > 0, variance, jnp.inf) / 2
        odds = np.log(BIASED / (1 - BIASED)) + evidence - jnp.log1p(count * BIAS_SIZE**2) / 2
        return jax.nn.sigmoid(odds) * believed * mean

    def judged(self, arrival: Observations, x: Array) -> Judged:
        """`arrival` as it deserves to be used, for a state like the forecast `x`."""
        keys = keys_of(arrival, x.shape)
        stated = jnp.where(arrival.mask, arrival.noise_std, 0).ravel()
        of_field, of_station = self._factors(keys)
        variance = stated**2 * of_station
        bias = self._bias(keys, variance)

        counts = (stated > 0).astype(x.dtype)
        crowd = jax.ops.segment_sum(counts, keys.spot, x.size)[keys.spot].clip(1)
        misfit = counts * (arrival.innovation(x).ravel() - bias)
        offset = misfit - jax.ops.segment_sum(misfit, keys.spot, x.size)[keys.spot] / crowd
        apart = offset**2 * crowd / (crowd - 1).clip(1) / jnp.where(stated > 0, stated**2, 1)
        freedom, apart = counts * (crowd - 1) / crowd, apart.clip(max=MOST_FACTOR)[:, None]
        scatter = self.scatter.added(keys.field, freedom, apart, FIELD_MEMORY)
        shared = (1 - scatter.values[keys.field, 0] / of_field).clip(0, 1)
        crowding = 1 + (crowd - 1) * shared

        shape = arrival.mask.shape
        used = replace(
            arrival,
            values=arrival.values - bias.reshape(shape),
            noise_std=jnp.sqrt(variance * crowding).reshape(shape),
        )
        return Judged(used, self._replace(scatter=scatter), keys, stated, variance, bias, crowding)


class Judged(NamedTuple):
    """The `arrival` to use, and for each report what it rests on.

    `crowding` multiplies the `variance` of reports from one spot, for the error that they share.
    """

    arrival: Observations
    earlier: Credibility
    keys: Keys
    stated: Array
    variance: Array
    bias: Array
    crowding: Array

    @property
    def findings(self) -> dict[str, Array]:
        """Each report's `learned_error` and `learned_bias`."""
        found = {"learned_error": jnp.sqrt(self.variance), "learned_bias": self.bias}
        return {name: x.reshape(self.arrival.mask.shape) for name, x in found.items()}

    def is_overturned(self, later: Judged) -> Array:
        """Whether a `later` judgement of the same arrival finds its errors much larger."""
        counted = self.variance > 0
        squares = later.variance + (later.bias - self.bias) ** 2
        ratios = jnp.where(counted, squares / jnp.where(counted, self.variance, 1), 0)
        return ratios.sum() > OVERTURNED * counted.sum()

    def learned(self, departures: Departures) -> Credibility:
        """After the arrival's analysis. Exact reports stay exact."""
        kept, innovation, residual, share = map(jnp.ravel, jax.lax.stop_gradient(departures))
        earlier, keys = self.earlier, self.keys
        weights = jnp.where(kept & (self.stated > 0), share / self.crowding, 0)
        stated = jnp.where(self.stated > 0, self.stated**2, 1)

        def with_stations(factors: Array) -> Credibility:
            values = jnp.column_stack([factors, self.bias + residual])
            return earlier._replace(
                stations=earlier.stations.added(keys.station, weights, values, STATION_MEMORY)
            )

        def by_field(values: Array) -> Array:
            return jax.ops.segment_sum(weights * values, keys.field, len(earlier.fields.weight))

        # A bias that has just come to light is no part of the random error. It must stand out from
        # this arrival's typical departure, or an understated error would pass for many biases.
        arrived, variance = by_field(jnp.ones(())), jnp.where(weights > 0, self.variance, 1)
        logs = by_field(jnp.log((innovation * residual / variance).clip(1 / MOST_FACTOR**2)))
        typical = jnp.exp(logs / arrived.clip(1) - MEAN_LOG_SQUARE).clip(1)[keys.field]
        found = (
            with_stations(jnp.zeros((len(kept), 2)))._bias(keys, typical * self.variance)
            - self.bias
        )
        product = (innovation - found) * (residual - found)
        without = self.variance * self.crowding * (1 / share.clip(1 / MOST_FACTOR) - 1)
        estimate = product.clip(-self.variance, MOST_FACTOR * self.variance)
        factors = jnp.stack([estimate / stated, (DISCERNIBLE * without / stated).clip(max=1)], 1)
        most = jnp.minimum(FIELD_MEMORY, LONGEST_MEMORY * arrived + FIELD_PRIOR)
        fields = earlier.fields.added(keys.field, weights, factors, most)
        return with_stations(factors)._replace(fields=fields)


def findings_of_nothing(arrival: Observations) -> dict[str, Array]:
    """`Judged.findings` for reports that are taken as they are stated."""
    error = jnp.asarray(arrival.noise_std)
    return {"learned_error": error, "learned_bias": jnp.zeros_like(error)}
