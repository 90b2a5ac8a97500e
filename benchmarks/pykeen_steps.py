"""PyKEEN equivalents of `tercet` commands: `python pykeen_steps.py COMMAND` in a data directory.

Each command imports only what it needs, so that it can be timed from launch to exit.
"""

import sys

QUERY = "entity_5", "relation_0"
MAX_SCORE_COUNT = 2**16  # per batch of ranking queries, unless one query has more


def load_splits():
    from pykeen.triples import TriplesFactory

    train_split = TriplesFactory.from_path("train.tsv")
    id_maps = {
        "entity_to_id": train_split.entity_to_id,
        "relation_to_id": train_split.relation_to_id,
    }
    return train_split, *(
        TriplesFactory.from_path(f"{split}.tsv", **id_maps) for split in ("valid", "test")
    )


def train_model():
    import torch
    from pykeen.models import DistMult
    from pykeen.training import SLCWATrainingLoop

    train_split, *held_out_splits = splits = load_splits()
    model = DistMult(
        triples_factory=train_split, embedding_dim=100, regularizer=None, random_seed=0
    )
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=train_split,
        optimizer_kwargs={"lr": 0.01},
        negative_sampler_kwargs={"num_negs_per_pos": 10},
        automatic_memory_optimization=False,
    )
    loop.train(train_split, 1, 512, use_tqdm=False, pin_memory=False)
    for split in held_out_splits:
        rank_split(model, split, splits)
    torch.save((model, train_split), "pykeen.pkl")


def rank_split(model, query_split, splits):
    from pykeen.evaluation import RankBasedEvaluator

    batch_size = max(1, MAX_SCORE_COUNT // model.num_entities)
    filter_triples = [split.mapped_triples for split in splits]
    RankBasedEvaluator().evaluate(
        model,
        query_split.mapped_triples,
        batch_size,
        use_tqdm=False,
        additional_filter_triples=filter_triples,
    )


def load_checkpoint():
    import torch

    return torch.load("pykeen.pkl", weights_only=False)


def evaluate_model():
    splits = load_splits()
    rank_split(load_checkpoint()[0], splits[2], splits)


def predict_tails():
    from pykeen.predict import predict_target

    model, train_split = load_checkpoint()
    answers = predict_target(model, head=QUERY[0], relation=QUERY[1], triples_factory=train_split)
    print(answers.filter_triples(train_split).df.head(10))


def score_training_file():
    from pykeen.predict import predict_triples
    from pykeen.triples.utils import load_triples

    model, train_split = load_checkpoint()
    triples = train_split.map_triples(load_triples("train.tsv"))
    scores = predict_triples(model, triples=triples, batch_size=8192).process(factory=train_split)
    scores.df.to_csv("pykeen_scores.tsv", sep="\t", index=False)


def export_vectors():
    import pandas as pd

    model, train_split = load_checkpoint()
    vectors = model.entity_representations[0]().detach().numpy()
    table = pd.DataFrame({"name": list(train_split.entity_to_id), "vector": list(vectors)})
    table.to_pickle("pykeen_vectors.pkl")


COMMANDS = {
    "load": load_splits,
    "train": train_model,
    "evaluate": evaluate_model,
    "predict": predict_tails,
    "score": score_training_file,
    "export": export_vectors,
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]]()
