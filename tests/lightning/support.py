import pytorch_lightning as pl

from tercet.models import DistMult


def make_trainer(**arguments):
    defaults = {
        "accelerator": "cpu",
        "max_epochs": 3,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return pl.Trainer(**defaults | arguments)


def make_model(graph, model_class=DistMult, **arguments):
    pl.seed_everything(0, verbose=False)
    return model_class(graph, **{"dim": 16} | arguments)


def fit_model(data, model_arguments=None, **trainer_arguments):
    model = make_model(data.graph, **model_arguments or {})
    make_trainer(**trainer_arguments).fit(model, datamodule=data)
    return model
