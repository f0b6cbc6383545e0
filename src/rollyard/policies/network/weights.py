"""A checkpoint's weights, as a network."""

from safetensors import SafetensorError
from safetensors.torch import load

from rollyard.policies.network.checkpoint import Manifest, damaged
from rollyard.policies.network.network import Network


def network_of(manifest: Manifest, weights: bytes, source: object) -> Network:
    """Return the network that a manifest describes, with these weights loaded."""
    try:
        network = Network(manifest.layout, manifest.shape)
        network.load_state_dict(load(weights))
    except (SafetensorError, RuntimeError, ValueError, IndexError):
        raise damaged(source, "its weights do not fit its description") from None
    return network
