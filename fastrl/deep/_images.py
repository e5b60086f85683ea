"""What the deep learners need to know of observations that are images."""

from typing import Any

from fastrl.envs import Environment
from fastrl.nn import Convolutions


def convolutions_for(env: Environment, layers: Any, channels: str | None) -> Convolutions | None:
    """A learner's options `convolutions` and `channels`, for the images that `env` gives."""
    if layers is None or (isinstance(layers, list | tuple) and not layers):
        if channels is not None:
            raise ValueError("channels: needs convolutions=")
        return None
    codec = env._observation_codec
    if not (codec and codec.is_box and len(codec.given.shape) in (2, 3)):
        raise ValueError(
            "convolutions: need env's observations to be a Gymnasium Box with two or three axes,"
            f" not {codec.given if codec else 'a flat space'}. Wrap it to give the image alone,"
            " with any stacked frames among its channels and any mask as info['action_mask']"
        )
    return Convolutions(codec.given.shape, layers, channels=channels)


def as_settings(convolutions: Convolutions | None) -> dict[str, Any]:
    """Those options, as a checkpoint holds them."""
    if not convolutions:
        return {"convolutions": (), "channels": None}
    return {"convolutions": convolutions.layers, "channels": convolutions.channels}


def is_binary(env: Environment) -> bool:
    """Whether every pixel is 0 or 1. Those need no scaling, and filters skip their zeros."""
    assert env._observation_codec
    box = env._observation_codec.given
    return bool(box.dtype.kind != "f" and box.low.min() == 0 and box.high.max() == 1)


def stack_depth(env: Environment) -> int | None:
    """How many frames an observation stacks on its first axis, if `env` is known to do that."""
    codec = env._observation_codec
    shape = codec.given.shape if codec and codec.is_box else ()
    for layer in env._layers:
        if hasattr(layer, "stack_size"):  # Gymnasium's FrameStackObservation.
            depth = layer.stack_size
        elif type(layer).__name__ == "AtariVectorEnv":
            depth = layer.single_observation_space.shape[0]
        else:
            continue
        return depth if shape[:1] == (depth,) else None  # An outer wrapper may move the frames.
    return None
