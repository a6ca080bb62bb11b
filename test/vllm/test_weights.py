"""Updates of real vLLM models, through the trainer's twin and the workers' own methods.

No kernel runs, so any release's source will do. What vLLM loads from a file is the right answer.
"""

import gc
import http.server
import json
import os
import tempfile
import threading
import unittest
import zlib
from types import SimpleNamespace
from unittest import mock

import engines  # isort: skip
import torch
import transformers
from safetensors.torch import load_file
from vllm import envs
from vllm.distributed.parallel_state import destroy_model_parallel
from vllm.distributed.weight_transfer import ModuleSource, WeightTransferTrainerFactory, base
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as moe
from vllm.v1.executor import Executor

import haulway
from haulway import weights
from haulway.vllm import slices, trainer, weight_engine
from haulway.vllm.trainer import SINCE_33, HaulwayTrainerInitInfo

SHAPE = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SHAPE |= {"hidden_size": 128, "head_dim": 32, "intermediate_size": 64, "vocab_size": 1000}
Q = "model.layers.1.self_attn.q_proj.weight"
os.environ["no_proxy"] = "127.0.0.1"
transformers.logging.disable_progress_bar()


class Worker(engines.Worker):
    """It keeps its weights unpacked, as on a GPU, so that they can be compared."""

    def load_model(self, **keywords):
        utils.dispatch_cpu_unquantized_gemm = lambda layer, remove_weight: None
        moe.UnquantizedFusedMoEMethod.process_weights_after_loading = lambda *_: None
        moe.select_unquantized_moe_backend = lambda **_: (moe.UnquantizedMoeBackend.TRITON, None)
        gc.freeze()  # vLLM collects garbage several times for each model
        on_gpu = self.vllm_config.additional_config["as_on_a_gpu"]
        slices.current_platform = SimpleNamespace(
            is_cuda=lambda: on_gpu, is_cpu=lambda: not on_gpu, device_type="cpu"
        )
        super().load_model(**keywords)

    def parameters(self):
        found = self.get_model().named_parameters()
        return {name: weights_digest(tensor) for name, tensor in found}

    def received(self):
        _, subscriber, mine = self.weight_transfer_engine._link
        return mine.is_in_place, subscriber.nbytes

    def fail_next_pull(self, rank):
        def fail(subscriber, *_):
            patch.stop()
            self.weight_transfer_engine._link[2].tensors[Q][0][0].zero_()
            raise weights.IncompleteError("the trainer has gone")

        if rank == self.rank:
            (patch := mock.patch.object(weight_engine, "pull", fail)).start()

    def refusal(self):
        """What a step raises. One that passes the guard fails for want of real work."""
        try:
            self.model_runner.execute_model(SimpleNamespace(total_num_scheduled_tokens=1))
        except (haulway.StateError, AttributeError) as error:
            return str(error) if isinstance(error, haulway.StateError) else ""


def weights_digest(tensor):
    return zlib.crc32(tensor.data.contiguous().view(torch.uint8).numpy())


class Server:
    """An engine, with the methods of a trainer's client, and vLLM's route /collective_rpc."""

    def __init__(self, case, folder, as_on_a_gpu, **settings):
        settings = {"load_format": "auto", "dtype": "bfloat16", "model": folder} | settings
        settings |= {"worker_cls": "test_weights.Worker"}
        settings |= {"weight_transfer_config": {"backend": "haulway"}, "use_tqdm_on_load": False}
        settings["additional_config"] = {"as_on_a_gpu": as_on_a_gpu}
        config = engines.configure({}, **settings)
        if config.parallel_config.world_size == 1:
            config.parallel_config.distributed_executor_backend = "uni"
        cpus = os.sched_getaffinity(0)
        executor = Executor.get_class(config)(config)
        envs.disable_envs_cache()
        os.sched_setaffinity(0, cpus)
        if config.parallel_config.world_size > 1:
            case.addCleanup(executor.shutdown)
        case.addCleanup(executor.collective_rpc, "shutdown_weight_transfer_engine")
        self.case, self.executor = case, executor

    def call(self, method, *arguments):
        return self.executor.collective_rpc(method, args=arguments)

    def __getattr__(self, method):
        return lambda *arguments: self.call(method, *arguments)

    def finish_weight_update(self, version):
        self.call("finish_weight_update")

    def listen(self):
        call = self.call

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                try:
                    status, answer = 200, {"results": call(body["method"], *body["args"])}
                except Exception as error:
                    status, answer = 500, {"error": str(error)}
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        listener = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        self.case.addCleanup(listener.server_close)
        self.case.addCleanup(listener.shutdown)
        source = {"source": f"127.0.0.1:{listener.server_port}"}
        return {"load_format": "haulway", "model_loader_extra_config": source}


def source_of(tensors):
    """A trainer's own kind of source, which gives whole tensors."""

    def metadata(_):
        return [base.ParamMeta(name, each.dtype, each.shape) for name, each in tensors.items()]

    methods = dict.fromkeys(["__iter__", "iter_full"], lambda _: iter(tensors.items()))
    methods["metadata"] = base.cached_property(metadata) if SINCE_33 else metadata
    return type("Source", (base.WeightSource,), methods)()


class Case(unittest.TestCase):
    def model(self, kind="Llama", **more):
        """A model of random weights, and the folder of its checkpoint."""
        model = getattr(transformers, f"{kind}ForCausalLM")(
            getattr(transformers, f"{kind}Config")(**SHAPE | more)
        )
        for parameter in model.parameters():
            parameter.data.normal_()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        model.save_pretrained(folder.name)
        return model, folder.name

    def twin(self, source, server, dtype="bfloat16"):
        info = HaulwayTrainerInitInfo(rank=0, dtype=dtype, timeout=30)
        # vLLM's worker has made this process the only rank of PyTorch's default group.
        engine = WeightTransferTrainerFactory.trainer_init(info, client=server, source=source)
        self.addCleanup(engine.shutdown)
        return engine

    def assert_updates(self, model, server, twin):
        """Every parameter changes, and then is again as vLLM loaded it."""
        loaded = server.parameters()
        for should_equal in False, True:
            for parameter in model.parameters():
                parameter.data.neg_()
            twin.send_weights()
            for now, then in zip(server.parameters(), loaded, strict=True):
                self.assertEqual([n for n in then if (now[n] == then[n]) != should_equal], [])


class Updates(Case):
    def test_in_place_and_through_host_memory(self):
        for in_place, dtype in (True, "bfloat16"), (True, None), (False, "bfloat16"):
            with self.subTest(in_place=in_place, dtype=dtype):
                model, folder = self.model(tie_word_embeddings=True, attention_bias=True)
                server = Server(self, folder, in_place)
                self.assert_updates(model, server, self.twin(ModuleSource(model), server, dtype))
                size = sum(each.numel() for each in model.parameters()) * (2 if dtype else 4)
                self.assertEqual(server.received(), [(in_place, size)])

    def test_experts_fused_or_apart(self):
        shape = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
        model, folder = self.model("Qwen3Moe", **shape)
        destroy_model_parallel()  # the groups of a dense model include none for experts
        apart = load_file(f"{folder}/model.safetensors")
        for in_place in True, False:
            with self.subTest(in_place=in_place):
                server = Server(self, folder, in_place)
                self.assert_updates(model, server, self.twin(ModuleSource(model), server))
                self.assertEqual(server.received()[0][0], in_place)
                tensors = SimpleNamespace(parameters=apart.values)
                self.assert_updates(tensors, server, self.twin(source_of(apart), server))
        del apart["model.layers.0.mlp.experts.2.up_proj.weight"]
        with self.assertRaisesRegex(haulway.Error, "only a part of .*layers.0.mlp.*w13_weight"):
            self.twin(source_of(apart), server)

    def test_a_tensor_that_does_not_fit_is_named(self):
        model, folder = self.model()
        server, k = Server(self, folder, True), Q.replace("q_proj", "k_proj")
        loaded = server.parameters()
        for change, words in (
            ({k: None}, "only a part of the parameter 'model.layers.1.self_attn.qkv_proj.weight'"),
            ({"lm_head.weight": None}, "published for the parameter 'lm_head.weight'"),
            ({Q: torch.ones(64, 128)}, rf"cannot load '{Q}' of the shape \(64, 128\)"),
            ({Q: torch.ones(256, 128)}, rf"'{Q}' has the shape \(256, 128\), of which"),
            ({"value_head.weight": torch.ones(4)}, "cannot load 'value_head.weight'"),
        ):
            tensors = {n: t for n, t in (model.state_dict() | change).items() if t is not None}
            with self.subTest(words), self.assertRaisesRegex(haulway.Error, words):
                self.twin(source_of(tensors), server)
        self.assertEqual(server.parameters(), loaded)
        self.assert_updates(model, server, self.twin(source_of(model.state_dict()), server))

    def test_a_failed_pull_in_host_memory_leaves_the_old_version(self):
        model, folder = self.model()
        server = Server(self, folder, False)
        twin, loaded = self.twin(ModuleSource(model), server), server.parameters()
        server.fail_next_pull(0)
        with self.assertRaisesRegex(haulway.StateError, "keeps the weights that it had"):
            twin.send_weights()
        self.assertEqual((server.parameters(), server.refusal()), (loaded, [""]))
        self.assert_updates(model, server, twin)

    def test_a_server_that_fails_holds_up_no_other(self):
        model, folder = self.model()
        server, dead = Server(self, folder, True), mock.Mock(base_url="the dead one")
        twin, loaded = self.twin(ModuleSource(model), dead), server.parameters()
        twin.add_server(server)
        dead.update_weights.side_effect = ConnectionError("refused")
        model.lm_head.weight.data.neg_()
        with self.assertRaisesRegex(haulway.StateError, "1 of 2 .* the dead one: .* refused"):
            twin.send_weights()
        dead.finish_weight_update.assert_not_called()
        self.assertNotEqual(server.parameters(), loaded)


@unittest.skipUnless(SINCE_33, "a source of 0.32 gives only whole tensors")
class Sources(unittest.TestCase):
    def test_each_rank_publishes_the_place_of_its_piece(self):
        whole = torch.arange(24.0).reshape(4, 6)
        layout = {"owners": (3, 1, 2, 0), "mesh_shape": (2, 2)}
        metadata = [
            base.ParamMeta(
                "cut", whole.dtype, (4, 6), **layout, placements=(base.Shard(1), base.Shard(0))
            ),
            base.ParamMeta("whole", whole.dtype, (4, 6), owners=(0, 1)),
        ]
        source = mock.Mock(metadata=metadata)
        source.iter_local.return_value = [("cut", whole[2:, :3]), ("whole", whole)]
        found = dict(trainer._tensors(source, 1, 4))
        self.assertEqual(found["cut"][1], [slice(2, 4), slice(0, 3)])
        self.assertEqual(found["whole"][1], slice(2, 4))
        self.assertTrue(found["whole"][0].equal(whole[2:]))


class NewServers(Case):
    def test_from_one_that_was_updated_or_not(self):
        for in_place in True, False:
            with self.subTest(in_place=in_place):
                model, folder = self.model(tie_word_embeddings=True)
                first = Server(self, folder, in_place)
                second = Server(self, folder, in_place, **first.listen())
                self.assertEqual(second.parameters(), first.parameters())
                model.model.norm.weight.data.neg_()
                self.twin(ModuleSource(model), second).send_weights()
                third = Server(self, folder, not in_place, **second.listen())
                self.assertEqual(third.parameters(), second.parameters())
                self.assertNotEqual(third.parameters(), first.parameters())
                engine = second.executor.driver_worker.worker.weight_transfer_engine
                self.assertEqual(engine.sharing._holds, {})

    def test_sources_that_will_not_do(self):
        _, folder = self.model()
        dummy = Server(self, folder, True, load_format="dummy").listen()
        closed = engines.services.reserve_port()
        self.addCleanup(closed.close)
        for settings, words in (
            (dummy["model_loader_extra_config"], "'dummy' can share its weights only after an"),
            (
                {"source": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"},
                "cannot reach the source",
            ),
            ({"url": "127.0.0.1:1"}, "needs --model-loader-extra-config"),
        ):
            with self.subTest(words), self.assertRaisesRegex(haulway.Error, words):
                Server(
                    self, folder, True, load_format="haulway", model_loader_extra_config=settings
                )


class TwoWorkers(Case):
    def test_each_receives_its_half_and_both_stop_after_a_failure(self):
        model, folder = self.model()
        server = Server(self, folder, True, tensor_parallel_size=2)
        twin = self.twin(ModuleSource(model), server)
        self.assert_updates(model, server, twin)
        for in_place, size in server.received():
            self.assertTrue(in_place)
            self.assertLess(size, 0.52 * 2 * sum(each.numel() for each in model.parameters()))

        loaded = server.parameters()
        server.fail_next_pull(1)
        with self.assertRaisesRegex(haulway.StateError, "not to be used.*the trainer has gone"):
            twin.send_weights()
        for refusal in server.refusal():
            self.assertIn("rather than answer from a mix of two versions", refusal)
        with self.assertRaisesRegex(RuntimeError, "the last update .* failed"):
            server.haulway_share_weights("new")
        twin.send_weights()
        self.assertEqual((server.parameters(), server.refusal()), (loaded, ["", ""]))
        self.assertEqual(
            Server(self, folder, False, **server.listen()).parameters(),
            Server(self, folder, False).parameters(),
        )
