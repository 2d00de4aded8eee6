"""Upload, job, publish and query through real sockets, on both stores."""

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from numpy.testing import assert_array_equal

import tailrace
from tailrace.tasks.table import open_bundle
from tailrace_service.stubs import tailrace_pb2 as pb
from testbed.servers import Server, publish, state_at, until

JOBS = [
    {
        "dataset": "sea",
        "task": "quantile",
        "method": "eqrn",
        "target": "wave",
        "options": {"steps": 30},
    },
    {"dataset": "air", "task": "anomaly", "method": "knn"},
    {"dataset": "air", "task": "scenario", "method": "comet", "options": {"steps": 30}},
]


def downloaded(server, name):
    manifest = server.http.get(f"/v1/models/{name}").content
    return open_bundle(manifest, server.http.get(f"/v1/models/{name}/model.onnx").content)


def test_real_data_becomes_models_that_answer_alike(tmp_path, redis_url, tables):
    air, sea, pirie = tables["air"], tables["sea"], tables["pirie"]
    with Server(tmp_path, redis_url=redis_url) as server:
        for name in ("air", "pirie"):
            stored = server.call(
                "PUT", f"/v1/datasets/{name}", content=tables[name].to_csv(index=False)
            )
            assert stored["rows"] == len(tables[name])
        upload = pb.PutDatasetRequest(name="sea", content=sea.to_csv(index=False).encode())
        assert server.grpc.PutDataset(upload).columns == ["wave", "surge"]
        jobs = [server.post("/v1/jobs", 202, name=job["task"], **job) for job in JOBS[:2]]
        jobs.append(MessageToDict(server.grpc.SubmitJob(pb.JobRequest(name="scenario", **JOBS[2]))))

        local = tailrace.fit_gev(pirie["SeaLevel"].to_numpy(), estimator="robust").return_level(
            [100]
        )
        rest = server.post("/v1/return-levels", dataset="pirie", periods=[100])
        rpc = server.grpc.ReturnLevels(pb.ReturnLevelsRequest(dataset="pirie", periods=[100]))
        for field in ("level", "ci_lower", "ci_upper", "predictive_level"):
            assert rest["levels"][0][field] == getattr(rpc.levels[0], field)
            assert rest["levels"][0][field] == pytest.approx(getattr(local, field)[0], rel=1e-9)

        for job in jobs:
            done = server.finished(job)
            assert (done["status"], done["progress"], done["version"]) == ("succeeded", 1, 1), done
        assert [model.name for model in server.grpc.ListModels(pb.ListRequest()).models] == [
            "anomaly",
            "quantile",
            "scenario",
        ]

        rows = air.head(7)
        local = downloaded(server, "anomaly").score(rows)
        rest = server.post("/v1/models/anomaly/score", rows=rows.to_dict("records"))
        listed = [pb.Row(values=row) for row in rows.to_numpy(float)]
        rpc = server.grpc.Score(pb.ScoreRequest(name="anomaly", rows=listed))
        for field in ("p_value", "score", "anomaly"):
            assert rest[field] == getattr(rpc, field) == getattr(local, field).tolist()

        rows, wanted = [{"surge": 0.4}, {"surge": -0.2}], [0.5, 0.9999]
        model, named = downloaded(server, "quantile"), [pb.Row(fields=row) for row in rows]
        rest = server.post("/v1/models/quantile/quantiles", rows=rows, probabilities=wanted)
        rpc = server.grpc.Quantiles(
            pb.QuantilesRequest(name="quantile", rows=named, probabilities=wanted)
        )
        assert rest["quantiles"] == [row.values for row in rpc.quantiles]
        assert_array_equal(rest["quantiles"], model.quantiles(rows, wanted))
        rest = server.post("/v1/models/quantile/exceedance", rows=rows, level=7)
        rpc = server.grpc.Exceedance(pb.ExceedanceRequest(name="quantile", rows=named, level=7))
        assert rest["probability"] == rpc.probability == model.exceedance(rows, 7).tolist()

        local = downloaded(server, "scenario").sample(5000, seed=3)
        rest = server.post("/v1/models/scenario/scenarios", n=5000, seed=3)
        chunks = server.grpc.SampleScenarios(pb.ScenariosRequest(name="scenario", n=5000, seed=3))
        assert rest["columns"] == list(air)
        assert_array_equal(rest["rows"], local)
        assert_array_equal([row.values for chunk in chunks for row in chunk.rows], local)

        server.call("PUT", "/v1/datasets/air", content=air.head(3).to_csv(index=False))
        failed = server.finished(server.post("/v1/jobs", 202, name="anomaly", **JOBS[1]))
        assert (failed["status"], failed["version"]) == ("failed", None)
        assert "rows" in failed["error"]
        assert server.get("/v1/models/anomaly")["versions"] == [1]

        assert not [m for m in server.process.memory_maps() if "libtorch" in m.path]
        assert {"ready", "job started", "model is live"} <= {x["message"] for x in server.logs()}


def test_versions_change_under_a_running_service(stocked, redis_url, models):
    home, row = stocked(redis_url), [[22, 45, 110, 12, 40]]
    with Server(home, "--no-worker", redis_url=redis_url) as server:

        def answering(name="air-anomalies"):
            return server.post(f"/v1/models/{name}/score", rows=row)["version"]

        publish(state_at(home, redis_url), "air-anomalies", models["air-anomalies"])
        until(lambda: answering() == 2)
        assert answering("air-anomalies@1") == 1
        rolled = server.call("PUT", "/v1/models/air-anomalies/live", json={"version": 1})
        assert (rolled["live"], rolled["versions"], answering()) == (1, [1, 2], 1)
        server.grpc.SetLiveVersion(pb.SetLiveVersionRequest(name="air-anomalies", version=2))
        assert (
            answering() == server.metric('tailrace_model_live_version{model="air-anomalies"}') == 2
        )
        server.call("PUT", "/v1/models/air-anomalies/live", 404, json={"version": 3})


def test_models_and_fits_answer_while_redis_is_down(stocked, redis):
    values = np.random.default_rng(0).gumbel(size=50).tolist()
    with Server(stocked(redis.url), "--no-worker", redis_url=redis.url) as server:
        redis.kill()
        assert (
            server.post("/v1/models/air-anomalies/score", rows=[[22, 45, 110, 12, 40]])["version"]
            == 1
        )
        assert not server.post("/v1/return-levels", values=values, distribution="gev")["cached"]
        assert "Redis" in server.get("/v1/jobs", 503)["detail"]
        redis.start()
        assert server.get("/v1/jobs") == {"jobs": []}
