from tercet.cli.hydra_apps import train

if __name__ == "__main__":
    train()
