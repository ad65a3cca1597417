"""Closed forms that the tests compare with."""

import jax.numpy as jnp
import numpy as np

from preview_da.generative.prior import Prior


def gaussian_v(mean, covariance):
    """The exact v-prediction for N(mean, covariance) over all values of z."""
    values, vectors = np.linalg.eigh(covariance)

    def predict_v(z, theta):
        mu, sigma = jnp.cos(theta), jnp.sin(theta)
        whitened = vectors.T @ (z.ravel() - mu * mean) / (mu**2 * values + sigma**2)
        r, epsilon = mean + vectors @ (mu * values * whitened), vectors @ (sigma * whitened)
        return (mu * epsilon - sigma * r).reshape(z.shape)

    return predict_v


def chain(matrix, start, start_covariance, noise_covariance, frames):
    """Mean and covariance of frames 1 to `frames` of x ← matrix·x + noise, as one vector."""
    size = len(matrix)
    powers = [np.linalg.matrix_power(matrix, n) for n in range(frames + 1)]
    from_start = np.vstack(powers[1:])
    from_noise = np.block(
        [[powers[abs(i - j)] * (j <= i) for j in range(frames)] for i in range(frames)]
    )
    covariance = from_start @ start_covariance @ from_start.T
    covariance += from_noise @ np.kron(np.eye(frames), noise_covariance) @ from_noise.T
    return from_start @ start.reshape(size), covariance


def posterior(mean, covariance, values, seen, noise_std):
    """Conditions a Gaussian on noisy `values` at the places where `seen` is true."""
    seen = np.ravel(seen)
    innovation = covariance[seen][:, seen] + noise_std**2 * np.eye(seen.sum())
    gain = np.linalg.solve(innovation, covariance[seen]).T
    return mean + gain @ (np.ravel(values) - mean)[seen], covariance - gain @ covariance[seen]


def misjudged(basis, variances, factor):
    """The exact Prior of N(0, variances), whitened by `factor` times those, so that v is not 0."""

    def velocity(w, sin, cos):
        return w * sin * cos * (1 - 1 / factor) / (cos**2 / factor + sin**2)

    return Prior(velocity, basis, factor * jnp.asarray(variances))
