import numpy as np

from tests.support import shared


def test_retrieval_reaches_the_reference(cli):
    covers = shared("dvd-covers")
    cli("describe", covers, "dvd.zarr")
    cli("reindex dvd.zarr index -k 128 --whiten --l2")
    precisions = []
    for result in cli("search index dvd.zarr --top 500")["results"]:
        others = [match["id"] for match in result["matches"] if match["id"] != result["query"]]
        ranks = 1 + np.flatnonzero([name[-7:] == result["query"][-7:] for name in others])
        precisions.append(np.mean(np.arange(1, 5) / ranks))
    assert np.mean(precisions) >= 0.78
    facts = cli("evaluate dvd.zarr --labels name --in-sample --whiten --l2")
    (score,) = [each["score"] for each in facts["table"] if each["components"] == 128]
    assert abs(score - np.mean(precisions)) < 1e-3
    assert abs(facts["baseline"]["score"] - 0.707) < 0.02
