# Random moves never reach the flag, so every return is -200. Curiosity leads the car up the hill.
algorithm: PPO
env: MountainCar-v0
learner: [RandomNetworkDistillation]
