from otgnet_jax.cli import main

main()
