"""One Gaussian step x = SCALE·(z + γu) and one arrival, where both proxies are the exact KL."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.optimize import minimize
from scipy.special import ndtri

from preview_da.assimilation.base import assimilate
from preview_da.assimilation.control import Policy, preview_control
from preview_da.generative import ddim
from preview_da.generative.sampler import Sampler
from preview_da.observations.streams import on_grid
from preview_da.training.controller import Objective, gibbs_surrogate

SCALE, GAMMA, Y = 0.7, 0.5, 2.0
SEEN = on_grid([np.eye(1)], np.full((1, 1, 1), Y))
QUANTILES = jnp.array(ndtri((np.arange(2000) + 0.5) / 2000)).reshape(-1, 1, 1)


def surrogate(u, objective):
    def one(noise):
        sampler = Sampler(
            prepare=lambda x: x,
            init=lambda key, x: noise,
            levels=ddim.levels(1),
            step=lambda key, z, level, x: (z, None),
            finish=lambda z, x: SCALE * z,
        )
        policy = Policy(lambda *_: None, lambda z, *_: u.reshape(z.shape), GAMMA, 0)
        info = assimilate(jax.random.key(0), preview_control(sampler, policy), 0 * noise, SEEN)
        return gibbs_surrogate(info, SEEN, objective, SCALE)

    return jax.vmap(one)(QUANTILES).mean()


@pytest.mark.parametrize("divergence", ["energy", "proximity"])
@pytest.mark.parametrize("beta", [0.1, 1.0, 10.0])
def test_the_optimum_has_the_tilted_mean_and_respects_the_bound(beta, divergence):
    objective, stiffness = Objective(beta, divergence), 2 * beta * SCALE**2
    best = jax.jit(lambda u: minimize(surrogate, u, (objective,), method="BFGS"))(jnp.zeros(1))
    assert SCALE * GAMMA * best.x[0] == pytest.approx(Y * stiffness / (1 + stiffness), rel=5e-3)

    # Eq. 5. A shift cannot narrow the law, which leaves exactly the KL between the two widths.
    log_z = -beta * Y**2 / (1 + stiffness) - np.log1p(stiffness) / 2
    gap = log_z + beta * best.fun
    assert gap > 0
    assert gap == pytest.approx((stiffness - np.log1p(stiffness)) / 2, rel=0.05)


def test_infinite_beta_leaves_the_arrival_cost_alone():
    value = surrogate(jnp.ones(1), Objective())
    assert value == pytest.approx((Y - SCALE * GAMMA) ** 2 + SCALE**2, rel=1e-3)
