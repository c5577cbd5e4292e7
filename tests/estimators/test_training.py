"""The objectives inside the user's own training loop."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from pljax import estimators, models, samplers
from tests import oracles

KEY = jax.random.key(0)


def test_the_contrastive_gradient_is_the_likelihood_gradient():
    shape, theta = (2, 3), {"coupling": 0.4, "field": -0.2}
    model, table = (
        models.IsingLattice(shape, True),
        oracles.ising_statistics(oracles.all_states(shape), shape),
    )
    x = np.random.default_rng(0).choice([-1, 1], (4, *shape))
    expected = jax.nn.softmax(table @ [0.4, -0.2]) @ table - oracles.ising_statistics(
        x, shape
    ).mean(0)
    gradient = jax.grad(estimators.contrastive_loss, 1, has_aux=True)

    def persistent(key):
        def step(chains, key):
            found, chains = gradient(model, theta, x, key=key, chains=chains)
            return chains, found

        found = jax.lax.scan(step, x.astype(np.int8), jax.random.split(key, 40))[1]
        return jnp.stack([found["coupling"][-1], found["field"][-1]])

    oracles.assert_mean(jax.vmap(persistent)(jax.random.split(KEY, 2000)), expected / 6)


def test_masked_and_unweighted_sites_stay_out_of_the_contrast():
    model, mask = models.IsingLattice((6, 6)), np.tri(6, dtype=bool)
    x, weights = np.where(mask, 1, np.nan), np.ones((6, 6))
    weights[3:] = 0
    (loss, moved), gradient = jax.value_and_grad(estimators.contrastive_loss, 1, has_aux=True)(
        model, {"coupling": -2.0}, x, key=KEY, mask=mask, site_weights=weights
    )
    assert np.isfinite(loss) and gradient["coupling"] < 0
    assert np.all(moved[3:][mask[3:]] == 1) and np.any(moved[:3][mask[:3]] == -1)


def test_a_crf_loss_beats_the_same_network_alone():
    shape = (24, 24)
    model = models.IsingLattice(shape, field=True)
    rng, (i, j) = np.random.default_rng(0), np.indices(shape)
    centres, radii = rng.uniform(4, 20, (2, 96, 1, 1)), rng.uniform(5, 11, (96, 1, 1))
    clean = np.where(np.hypot(i - centres[0], j - centres[1]) < radii, 1, -1)
    noisy = (clean + rng.normal(0, 1.5, clean.shape)).astype(np.float32)
    layers = eqx.nn.Conv2d(1, 4, 3, padding=1, key=KEY), eqx.nn.Conv2d(4, 1, 1, key=KEY)

    def parameters(theta, image):
        first, second = theta["layers"]
        return {"coupling": theta["coupling"], "field": second(jnp.tanh(first(image[None])))[0]}

    crf = models.Conditional(model, parameters, {"layers": layers, "coupling": 0.0})

    def alone(theta):
        fields = jax.vmap(lambda image: parameters(theta, image)["field"])(noisy[:48])
        return jax.nn.softplus(-2 * fields * clean[:48]).mean()

    def joint(theta):
        return estimators.pseudo_likelihood(crf, theta, clean[:48], inputs=noisy[:48])

    def train(loss):
        def step(carry, _):
            updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        optimizer = optax.adam(0.03)
        return jax.lax.scan(step, (crf.start(), optimizer.init(crf.start())), length=200)[0][0]

    plain, structured = train(alone), train(joint)
    guesses = jax.vmap(lambda image: parameters(plain, image)["field"] > 0)(noisy[48:])
    marginals = jax.vmap(
        lambda image: samplers.marginals(
            crf, structured, key=KEY, inputs=image, sweeps=64, chains=2
        )
    )(noisy[48:])
    errors = [
        np.mean(guess != (clean[48:] > 0), (1, 2)) for guess in (guesses, marginals[..., 1] > 0.5)
    ]
    gain = errors[0] - errors[1]
    assert gain.mean() > 4 * gain.std() / len(gain) ** 0.5
