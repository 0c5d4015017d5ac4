"""Critics that read a whole team. They belong to learners, never to policies."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import ACTIVATIONS, DenseStack
from rondo.networks.encoders import build_encoder, default_encoder
from rondo.networks.normalisers import RewardNormaliser
from rondo.networks.user_code import model_config_of


def _embedder(observations: Space, settings: Settings, width: int, is_trained: bool) -> nn.Module:
    """An encoder of the policy's kind, ending in one dense layer of `width`."""
    model = settings.network
    if is_trained and settings.encoder is not None:
        custom = build_encoder(observations, model_config_of(settings), settings.encoder)
        return nn.Sequential(
            custom, DenseStack(custom.output_size, [width], model.fcnet_activation, False)
        )
    encoder: nn.Module = default_encoder(observations, model, [width])
    return encoder


class TeamValue(nn.Module):
    """V for one agent, from its own observation, the joint vector, and which agent it is."""

    def __init__(
        self, observations: Space, joint_size: int, num_agents: int, settings: Settings
    ) -> None:
        super().__init__()
        model = settings.network
        # Checkpoints hold the weights of the agent's encoder under this name.
        self.own = (
            default_encoder(observations, model, [], True)
            if settings.encoder is None
            else build_encoder(observations, model_config_of(settings), settings.encoder)
        )
        self.num_agents = num_agents
        inputs = self.own.output_size + joint_size + num_agents
        self.head = DenseStack(inputs, model.fcnet_hiddens, model.fcnet_activation).add(
            1, "linear", 1.0
        )

    def forward(self, obs: Tree, joint: Tensor, agents: Tensor) -> Tensor:
        """The value of each row."""
        who = nn.functional.one_hot(agents, self.num_agents)
        values: Tensor = self.head(torch.cat([self.own(obs), joint, who], 1)).squeeze(1)
        return values


class TeamQ(nn.Module):
    """Q_i(o_1..o_n, a_1..a_n) for each of a learner's agents i.

    Observations are embedded by the `embedders`: one for each of the learner's policies, then one
    for each space group's other agents. A layer with weights for every member mixes the embeddings
    and the others' actions into a context. Policy p's head reads that context beside agent i's own
    embedding and real-valued actions, and scores each of its options. For one choice that loses
    nothing against a network that takes the action as an input, and one pass values every option.

    A sum of scores cannot tell that two of an agent's choices only work together. With
    `joins_choices`, the head of an agent that has several also takes them as inputs.
    """

    def __init__(
        self,
        sources: Sequence[Space | None],
        own_layouts: Sequence[ActionLayout],
        action_widths: Sequence[int],
        settings: Settings,
        joins_choices: bool = False,
    ) -> None:
        super().__init__()
        model = settings.network
        width, *deeper = model.fcnet_hiddens or [64]
        members, self.width = len(action_widths), width
        self.layouts = list(own_layouts)
        self.reward_normalisers = [RewardNormaliser(is_on=False) for _ in own_layouts]
        self.activation = model.fcnet_activation
        self.embedders = nn.ModuleList(
            nn.Identity()
            if space is None
            else _embedder(space, settings, width, place < len(own_layouts))
            for place, space in enumerate(sources)
        )
        self.mix_observations = nn.Linear(members * (width + 1), width)
        bound = sum(action_widths) ** -0.5
        self.mix_actions = nn.Parameter(
            torch.empty(members, max(action_widths), width).uniform_(-bound, bound)
        )
        self.identities = nn.Parameter(torch.zeros(members, width))
        # For each policy, the first column of its actions that the head takes as an input.
        self._inputs_from = [
            0 if joins_choices and a.num_choices > 1 else a.num_logits for a in own_layouts
        ]
        self.own_paths = nn.ModuleList(
            nn.Linear(width + a.width - start, width)
            for a, start in zip(own_layouts, self._inputs_from, strict=True)
        )
        self.heads = nn.ModuleList(
            DenseStack(width, deeper, self.activation, False).add(1 + a.num_logits, "linear", None)
            for a in own_layouts
        )

    def read(
        self, seen: Sequence[tuple[Tensor, Tree] | None], present: Tensor, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each member's embedding and context, flattened over (row, member).

        `seen` has, for each embedder, indices into that flat axis and the observations there.
        `actions` is zero for absent members.
        """
        rows, members = present.shape
        embeddings = present.new_zeros(rows * members, self.width)
        for embedder, source in zip(self.embedders, seen, strict=True):
            if source is not None:
                embeddings = embeddings.index_copy(0, source[0], embedder(source[1]))
        mixed = self.mix_observations(torch.cat([embeddings.view(rows, -1), present], 1))
        each = torch.einsum("rma,maw->rmw", actions, self.mix_actions)
        contexts = (mixed + each.sum(1)).unsqueeze(1) - each + self.identities
        return embeddings, contexts.reshape(rows * members, -1)

    def forward(self, policy: int, embeddings: Tensor, contexts: Tensor, actions: Tensor) -> Tensor:
        """Q of some agents of one policy, given their own encoded `actions`."""
        scores = self._scores(policy, embeddings, contexts, actions)
        q = scores[:, 0] + (scores[:, 1:] * actions[:, : self.layouts[policy].num_logits]).sum(1)
        return q * self.reward_normalisers[policy].scale

    def _scores(self, policy: int, embeddings: Tensor, contexts: Tensor, actions: Tensor) -> Tensor:
        inputs = actions[:, self._inputs_from[policy] : self.layouts[policy].width]
        hidden = self.own_paths[policy](torch.cat([embeddings, inputs], 1))
        scores: Tensor = self.heads[policy](ACTIVATIONS[self.activation](hidden + contexts))
        return scores

    def option_values(
        self, policy: int, embeddings: Tensor, contexts: Tensor, actions: Tensor
    ) -> Tensor:
        """For each option, Q if it replaced the one that `actions` has for its choice. It is in
        units of the rewards' scale, and lacks a constant for each row and choice."""
        count = self.layouts[policy].num_logits
        if self._inputs_from[policy]:
            return self._scores(policy, embeddings, contexts, actions)[:, 1:]
        trials = actions[:, None].repeat(1, count, 1)
        trials[:, :, :count] *= 1 - self.layouts[policy].same_choice(actions)
        trials[:, :, :count] += torch.eye(count, device=actions.device)
        repeated = (part.repeat_interleave(count, 0) for part in (embeddings, contexts))
        q: Tensor = self(policy, *repeated, trials.flatten(0, 1))
        return q.view(-1, count) / self.reward_normalisers[policy].scale
