"""Meta-GMVAE (Lee et al., 2021): a set VAE whose prior is a Gaussian mixture fitted to each episode."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import InputError, Method, Options, Run, TrainingData, toolkit
from fewdiv.toolkit import Count, Rate, Schedule, Steps, Training, train

from .encoders import BatchSize, Trained, conv_blocks, frozen, place, schedule_of

HEADS = 4
EM_STEPS = 10
MIN_VARIANCE = 1e-8


@dataclass(kw_only=True)
class GmvaeOptions(Options):
    """The options of `MetaGmvae`, whose defaults are the published settings."""

    image_size: Literal[16, 32, 64, 128] = 64  # The side of the images that the VAE sees and draws.
    encoder_steps: Steps = 30_000  # The steps of training.
    encoder_batch: BatchSize = 800  # The images of a step, shared among its episodes.
    encoder_episodes: Count = 4  # The episodes of a step.
    encoder_lr: Rate = 1e-4  # Adam's learning rate.
    encoder_width: Count = 64  # The channels of each block, and the length of a latent.
    train_samples: Count = 10  # The latents drawn for each image in training.
    test_samples: Count = 10  # The latents drawn for each image at test time.


def _halvings(size: int) -> int:
    """Count how often a side of `size` is halved on its way down to 2 px."""
    return size.bit_length() - 2


class SetAttention(nn.Module):
    """Self-attention across the images of an episode, [E, N, length]."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.project = nn.Linear(length, 3 * length)
        self.mix = nn.Linear(length, length)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = query + F.scaled_dot_product_attention(query, key, value, scale=x.shape[2] ** -0.5)
        joined = heads.transpose(1, 2).flatten(2)
        return joined + F.relu(self.mix(joined))


class SetEncoder(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.body = conv_blocks(_halvings(size), width)
        length = 4 * width
        self.head = nn.Sequential(SetAttention(length), SetAttention(length), nn.Linear(length, 2 * width))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Encode images [E, N, 3, H, W] as posterior means and log-variances, each [E, N, 1, width]."""
        batch = images.flatten(0, 1)
        # At the published size, the decoder needs most of a 16 GB card.
        is_large = images.shape[-1] >= 64
        features = toolkit.recomputed(self.body, batch) if self.training and is_large else self.body(batch)
        features = features.unflatten(0, images.shape[:2])
        return self.head(features).float().unsqueeze(2).chunk(2, dim=3)


def decoder(size: int, width: int) -> nn.Sequential:
    """Build the network that turns latents into the logits of pixels."""
    layers: list[nn.Module] = []
    for inputs in (width, 4 * width, 4 * width):
        layers += [nn.Linear(inputs, 4 * width), nn.ELU()]
    layers.append(nn.Unflatten(1, (width, 2, 2)))
    for _ in range(_halvings(size) - 1):
        layers += [nn.ConvTranspose2d(width, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.ConvTranspose2d(width, 3, 4, 2, 1))


def log_densities(points: Tensor, means: Tensor, variances: Tensor | None = None) -> Tensor:
    """Give the log-densities [E, P, K] of points [E, P, D] under diagonal Gaussians [E, K, D].

    Their variances are 1 unless given.
    """
    terms = (points.unsqueeze(2) - means.unsqueeze(1)).square()
    if variances is not None:
        terms = terms / variances.unsqueeze(1) + variances.log().unsqueeze(1)
    return -0.5 * (terms.sum(3) + points.shape[2] * math.log(2 * math.pi))


def _weighted_means(points: Tensor, responsibilities: Tensor) -> Tensor:
    return responsibilities.mT @ points / responsibilities.sum(1).clamp_min(1e-12).unsqueeze(2)


@torch.no_grad()
def fit_prior(points: Tensor, means: Tensor, steps: int = EM_STEPS) -> tuple[Tensor, Tensor]:
    """EM for a mixture of unit Gaussians, from `means`. Returns its means and log-weights [E, 1, K]."""
    log_weights = torch.full_like(means[:, None, :, 0], -math.log(means.shape[1]))
    for _ in range(steps):
        responsibilities = (log_densities(points, means) + log_weights).softmax(2)
        means = _weighted_means(points, responsibilities)
        log_weights = responsibilities.mean(1, keepdim=True).clamp_min(1e-30).log()
    return means, log_weights


def fit_classes(support: Tensor, targets: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """Semi-supervised EM: each class's mean and diagonal variance, from labelled and unlabelled points."""
    points = torch.cat([support, query], dim=1)
    means = _weighted_means(support, targets)
    for _ in range(EM_STEPS):
        responsibilities = torch.cat([targets, log_densities(query, means).softmax(2)], dim=1)
        means = _weighted_means(points, responsibilities)
    squares = responsibilities.unsqueeze(3) * (points.unsqueeze(2) - means.unsqueeze(1)).square()
    variances = squares.sum(1) / responsibilities.sum(1).unsqueeze(2)
    return means, variances.clamp_min(MIN_VARIANCE)


def train_gmvae(
    run: Run, data: TrainingData, size: int, width: int, episodes: int, samples: int, schedule: Schedule
) -> Trained:
    """A stage: train a new encoder, with a decoder that is then dropped."""
    episode_size = schedule.batch // episodes
    if episode_size < run.ways:
        raise InputError(
            f"{schedule.batch} images a step are too few for {episodes} episodes of {run.ways} classes. "
            "Raise encoder_batch or lower encoder_episodes with --set."
        )
    encode = SetEncoder(size, width)
    decode = decoder(size, width)
    model = nn.ModuleList([encode, decode])
    place(model, run.device)

    def batch(step: int) -> Tensor:
        return data.batch(step, episodes * episode_size, size, run.seed)

    def loss(images: Tensor) -> Tensor:
        """Minus the evidence lower bound of an image."""
        with toolkit.mixed_precision(run.device):
            mean, log_variance = encode(images.unflatten(0, (episodes, episode_size)))
            noise = torch.randn(episodes, episode_size, samples, width, device=run.device)
            latents = (mean + (log_variance / 2).exp() * noise).flatten(1, 2)
            logits = decode(latents.flatten(0, 1)).unflatten(0, (-1, samples)).float()
        targets = images.unsqueeze(1).expand_as(logits)
        reconstruction_loss = F.binary_cross_entropy_with_logits(logits, targets) * images[0].numel()
        log_posterior = -0.5 * (noise.square() + log_variance + math.log(2 * math.pi)).sum(3)
        starts = torch.randperm(episode_size * samples, device=run.device)[: run.ways]
        means, log_weights = fit_prior(latents, latents[:, starts])
        log_prior = (log_densities(latents, means) + log_weights).logsumexp(2)
        return reconstruction_loss + log_posterior.mean() - log_prior.mean()

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    train(run, Training("Training Meta-GMVAE", model, optimizer, schedule, batch, loss))
    return frozen(encode, run.device)


class MetaGmvae(Method):
    """Meta-GMVAE (Lee et al., ICLR 2021).

    A VAE whose encoder attends across an episode's images, and whose prior is a Gaussian mixture fitted to
    that episode. At test time, semi-supervised EM fits one Gaussian to each class.
    """

    transductive = True
    Options = GmvaeOptions
    _small = {"encoder_width": 16, "encoder_episodes": 2, "encoder_lr": 0.003, "train_samples": 1}
    presets = {
        "smoke": {**_small, "image_size": 16, "encoder_steps": 4, "encoder_batch": 16},
        "quick": {**_small, "image_size": 32, "encoder_steps": 1500, "encoder_batch": 64},
    }

    def fit(self, data: TrainingData, run: Run) -> None:
        options = self.options
        shape = options.image_size, options.encoder_width, options.encoder_episodes, options.train_samples
        self.network, self.precision = run.stage(train_gmvae, data, *shape, schedule_of(options, len(data)))
        # One draw serves every image, so that no prediction depends on a query's place.
        self.noise = torch.randn(options.test_samples, options.encoder_width)

    @torch.no_grad()
    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        noise = self.noise.to(support)
        mean, log_variance = self.network(torch.cat([support, query], dim=1))
        latents = mean + (log_variance / 2).exp() * noise
        support_latents = latents[:, : support.shape[1]].flatten(1, 2)
        query_latents = latents[:, support.shape[1] :].flatten(1, 2)
        targets = toolkit.one_hot(labels).repeat_interleave(len(noise), dim=1)
        means, variances = fit_classes(support_latents, targets, query_latents)
        probabilities = log_densities(query_latents, means, variances).softmax(2)
        return probabilities.unflatten(1, (-1, len(noise))).mean(2)
