"""How the rates, the penalty and the augmentation change with the step."""

import math

from lit_modules.gan.settings import GANSettings

# Where R3GAN's burn-in (Huang et al. 2024) leaves them, as shares of their first values.
LAST_RATE = 0.25
LAST_GAMMA = 0.1
LAST_AUGMENT_SHARE = 0.4  # of the images; there 0.3 to 0.55


def rate_factor(settings: GANSettings, step: int, steps: int) -> float:
    """Of both players' learning rates, in a run of `steps`."""
    done = step / steps if settings.has_schedule else 0.0
    remaining = 1 - done if settings.schedule == "linear" else _half_cosine(done)
    return remaining * _burnt_in(settings, step, LAST_RATE)


def gamma(settings: GANSettings, step: int) -> float:
    return (settings.gamma or 0) * _burnt_in(settings, step, LAST_GAMMA)


def augment_share(settings: GANSettings, step: int) -> float:
    if not settings.burn_in:
        return settings.augment_share or 1
    return (settings.augment_share or LAST_AUGMENT_SHARE) * (1 - _burnt_in(settings, step, 0))


def _burnt_in(settings: GANSettings, step: int, last: float) -> float:
    """From 1 down to `last`; without a burn-in, 1."""
    if not settings.burn_in:
        return 1
    return last + (1 - last) * _half_cosine(min(step / settings.burn_in, 1))


def _half_cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
