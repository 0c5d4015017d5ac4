"""A custom encoder: an embedding of FrozenLake's squares, in place of one-hot vectors."""

from torch import Tensor, nn

from rondo import PPOConfig


class SquareEmbedding(nn.Module):
    def __init__(self, observation_space, model_config):
        super().__init__()
        self.output_size = model_config["embedding_size"]
        self.table = nn.Embedding(observation_space.n, self.output_size)

    def forward(self, obs: Tensor) -> Tensor:
        # Observations keep their structure: here, a whole number for each row.
        return self.table(obs).tanh()


def main() -> None:
    config = (
        PPOConfig()
        .environment("FrozenLake-v1", env_config={"is_slippery": False})
        .rl_module(encoder=SquareEmbedding, model_config={"embedding_size": 16})
        .training(train_batch_size=512, num_epochs=4, lr=1e-2, gamma=0.9)
        .debugging(seed=0)
    )
    with config.build() as algo:
        result = algo.fit(episode_return=0.9, env_steps=20_000, progress=False)
    steps, mean = (
        result["num_env_steps_sampled_lifetime"],
        result["env_runners"]["episode_return_mean"],
    )
    print(f"After {steps:,} steps, {mean:.0%} of episodes reach the goal")


if __name__ == "__main__":
    main()
