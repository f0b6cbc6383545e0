"""One request in a batch, and the drawing of its next token. Importing this loads torch."""

import math
from dataclasses import dataclass, field

import torch


@dataclass(slots=True, eq=False)
class Row:
    """One request, and what has been sampled for it so far."""

    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    wants_logprobs: bool
    seed: int
    min_p: float = 0.0
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    def sample(self, logits: torch.Tensor, draws: torch.Generator) -> None:
        """Append one token, drawn with the row's temperature, top-k, top-p and min-p."""
        scores = logits
        if self.temperature > 1e-5:
            scores = self._truncated(logits / self.temperature)
            # Gumbel noise is tied to each token, so rounding that varies with the batch can change
            # the draw only when the best two all but tie.
            uniform = torch.rand(scores.shape, generator=draws, device=scores.device)
            scores = scores - uniform.log_().neg_().log_()
        token = int(scores.argmax())
        self.tokens.append(token)
        if self.wants_logprobs:
            self.logprobs.append(float(logits[token] - logits.logsumexp(0)))

    def _truncated(self, scores: torch.Tensor) -> torch.Tensor:
        if 0 < self.top_k < len(scores):
            scores = scores.masked_fill(scores < scores.topk(self.top_k).values[-1], -torch.inf)
        if self.top_p < 1:
            ranked = scores.sort(descending=True).values
            last = (ranked.softmax(0).cumsum(0) < self.top_p).sum().clamp(max=len(ranked) - 1)
            scores = scores.masked_fill(scores < ranked[last], -torch.inf)
        if self.min_p > 0:
            scores = scores.masked_fill(scores < scores.max() + math.log(self.min_p), -torch.inf)
        return scores
