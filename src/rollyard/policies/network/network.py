"""The network: encoders, an LSTM that actor and critic share, and their two heads."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollyard.policies.network.checkpoint import Shape
from rollyard.policies.network.distributions import distribution_for
from rollyard.policies.network.encoders import Choices, encoder_for
from rollyard.policies.network.layout import Layout
from rollyard.policies.network.lstm import lstm_forward


class Network(nn.Module):
    """A recurrent actor-critic network.

    Its LSTM state is one tensor for each batch: each layer's output, and then each one's cell.
    """

    value_scale: Tensor

    def __init__(self, layout: Layout, shape: Shape) -> None:
        super().__init__()
        self.layout, self.shape = layout, shape
        width = shape.width
        self.encoders = nn.ModuleList(
            encoder_for(part, width, shape.patch) for part in layout.parts
        )
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(shape.layers - 1))
        self.lstm = nn.LSTM(width, shape.lstm, shape.lstm_layers) if shape.lstm else None
        self.actor = _head(width + shape.lstm, shape.head, layout.actions, gain=0.01)
        self.distribution = distribution_for(layout)
        self.critic = _head(width + shape.lstm, shape.head, 1, gain=0.1)
        self.register_buffer("value_scale", torch.tensor([0.0, 1.0]))
        """The mean and spread of returns. The critic works in those units."""

    def blank_memory(self, count: int) -> Tensor:
        """Return the LSTM state with which `count` episodes start."""
        return self.value_scale.new_zeros(2 * self.shape.lstm_layers, count, self.shape.lstm)

    def step(self, arrays: Sequence[Tensor], lstm_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actor's outputs, normalized values and new LSTM state, for a batch's step."""
        return self.forward(arrays, lstm_state, [lstm_state.shape[1]])

    def forward(
        self, arrays: Sequence[Tensor], lstm_state: Tensor, sizes: Sequence[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the same for sequences packed for `lstm_forward`, each within one episode."""
        features = self._features(arrays)
        if self.lstm is not None:
            outputs, lstm_state = lstm_forward(self.lstm, features, lstm_state, sizes)
            # The heads also see the present directly, so learning need not wait for the LSTM.
            features = torch.cat((features, outputs), 1)
        return self.actor(features), self.critic(features)[:, 0], lstm_state

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weights of several dimensions, less embeddings and the heads' last layers."""
        others = [[*head.modules()][-1].weight for head in (self.actor, self.critic)]
        others += [each.rows for each in self.encoders if isinstance(each, Choices)]
        matrices = (each for each in self.parameters() if each.ndim > 1)
        return [each for each in matrices if not any(each is other for other in others)]

    def unscaled(self, values: Tensor) -> Tensor:
        """Return the critic's normalized values in the units of reward."""
        return values * self.value_scale[1] + self.value_scale[0]

    def _features(self, arrays: Sequence[Tensor]) -> Tensor:
        """Return the encoded observations, before the LSTM."""
        first, *rest = (encode(each) for encode, each in zip(self.encoders, arrays, strict=True))
        features = self.norm(sum(rest, first)).relu()
        for layer in self.layers:
            features = features + layer(features).relu()
        return features


def _head(inputs: int, hidden: int, outputs: int, gain: float) -> nn.Module:
    """Return an output head, whose last layer starts with weights scaled by `gain`."""
    last = nn.Linear(hidden or inputs, outputs)
    with torch.no_grad():
        last.weight *= gain
        last.bias.zero_()
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last) if hidden else last
