"""Documents as topic mixtures, by scikit-learn's latent Dirichlet allocation."""

import numpy as np
import torch
from torch import Tensor

from tercet.common.errors import TercetError

_MAX_WORDS = 50_000


def fit_topics(texts: list[str], topic_count: int) -> tuple[list[str], Tensor]:
    """Return the vocabulary, and each topic's word pseudo-counts [topic_count, words]."""
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer(max_features=_MAX_WORDS)
    try:
        counts = vectorizer.fit_transform(texts)
    except ValueError:
        raise TercetError("No clicked training document has words in its text.") from None
    topics = LatentDirichletAllocation(topic_count, random_state=0).fit(counts).components_
    return vectorizer.get_feature_names_out().tolist(), torch.from_numpy(topics).float()


def infer_topic_mixtures(texts: list[str], words: list[str], topics: Tensor) -> Tensor:
    """Return the mixtures [texts, topics]; all zeros for a text that has none of `words`."""
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.feature_extraction.text import CountVectorizer

    # Rebuilt from its documented attributes, so that a checkpoint holds plain data.
    model, pseudo_counts = LatentDirichletAllocation(len(topics)), topics.double()
    model.components_, model.doc_topic_prior_ = pseudo_counts.numpy(), 1 / len(topics)
    expected_logs = pseudo_counts.digamma() - pseudo_counts.sum(1, keepdim=True).digamma()
    model.exp_dirichlet_component_ = expected_logs.exp().numpy()
    counts = CountVectorizer(vocabulary=words, dtype=np.float64).transform(texts)
    has_known_word = counts.getnnz(1) > 0
    return torch.from_numpy(model.transform(counts) * has_known_word[:, None]).float()
