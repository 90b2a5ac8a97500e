from tercet.cli.hydra_apps import evaluate

if __name__ == "__main__":
    evaluate()
