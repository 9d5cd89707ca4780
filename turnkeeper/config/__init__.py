"""What a deployment is told: by `turnkeeper.toml`, and by the environment."""
