#!/usr/bin/env python3
"""haulway.weights with PyTorch's tensors on a GPU; with HAUL_TEST_DEVICE=cpu, on the CPU."""

import os
import sys
import unittest

import haulway
from haulway import weights

try:
    import torch
except ImportError:
    print("skip: no PyTorch")
    sys.exit(77)

DEVICE = os.environ.get("HAUL_TEST_DEVICE", "cuda")
TIMEOUT = 30


def same_bits(a, b):
    return torch.equal(*(each.contiguous().view(torch.uint8) for each in (a, b)))


class Weights(unittest.TestCase):
    def agent(self):
        agent = haulway.Agent(engine="tcp")
        self.addCleanup(agent.close)
        return agent

    def link(self, published, wanted, dtype=None):
        publisher = weights.Publisher(self.agent(), published, dtype)
        return publisher, weights.Subscriber(self.agent(), [publisher.ticket()], wanted)

    def test_casts_have_the_bits_of_pytorchs(self):
        floats = torch.randint(-(2**31), 2**31, (1 << 22,), device=DEVICE).int()
        floats[::2] &= ~0xFFF  # many ties
        floats = floats.view(torch.float32)
        numbers = floats.nan_to_num(1.0, torch.inf, -torch.inf)
        sources = {"all": floats, "odd": numbers[1:-2], "wide": numbers.double() * (1 + 2**-30)}
        sources |= {
            "half": numbers.half(),
            "brain": numbers.bfloat16(),
            "turned": numbers.view(512, -1).T,
        }
        for dtype in torch.bfloat16, torch.float16:
            found = {
                k: torch.empty(v.shape, dtype=dtype, device=DEVICE) for k, v in sources.items()
            }
            publisher, subscriber = self.link(sources, found, dtype)
            publisher.publish()
            subscriber.pull(TIMEOUT)
            for name, source in sources.items():
                self.assertTrue(same_bits(found[name], source.to(dtype)), (name, dtype))

    def test_a_trained_model_arrives_as_deltas(self):
        layers = torch.nn.Linear(512, 1024), torch.nn.LayerNorm(1024), torch.nn.Linear(1024, 77)
        model = torch.nn.Sequential(*layers).to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-7)
        published = model.state_dict() | {
            "scaled": torch.randn(64, 64, device=DEVICE).to(torch.float8_e4m3fn)
        }
        found = {
            k: v.bfloat16() * 0 if v.itemsize > 1 else torch.empty_like(v)
            for k, v in published.items()
        }
        publisher, subscriber = self.link(published, found, "bfloat16")
        for step in range(4):
            model(torch.randn(8, 512, device=DEVICE)).square().mean().backward()
            optimizer.step()
            publisher.publish()
            update = subscriber.pull(TIMEOUT)
            self.assertEqual(update.received_bytes < subscriber.nbytes / 10, step > 0)
            for name, tensor in published.items():
                self.assertTrue(same_bits(found[name], tensor.to(found[name].dtype)), name)

    def test_a_tensor_that_has_moved(self):
        master, found = (torch.nn.Parameter(torch.zeros(64, device=DEVICE)) for _ in range(2))
        publisher, subscriber = self.link({"w": master}, {"w": found})
        master.data = torch.ones(64, device=DEVICE)
        publisher.publish()
        subscriber.pull(TIMEOUT)
        self.assertTrue(same_bits(found.data, master.data))
        found.data = found.data.clone()
        self.assertRaisesRegex(haulway.StateError, "'w' has moved", subscriber.pull)

    def test_a_module_that_has_moved(self):
        trained, served = (torch.nn.BatchNorm1d(8).to(DEVICE) for _ in range(2))
        publisher, subscriber = self.link(trained, served)
        for _ in range(2):
            trained(torch.randn(4, 8, device=DEVICE))  # which changes its buffers
            trained.weight.data += 1
            publisher.publish()
            subscriber.pull(TIMEOUT)
            torch.testing.assert_close(served.state_dict(), trained.state_dict(), rtol=0, atol=0)
            trained.double().float()
        served.running_mean = served.running_mean.clone()
        self.assertRaisesRegex(haulway.StateError, "'running_mean' has moved", subscriber.pull)
        served.double().float()
        self.assertRaisesRegex(haulway.StateError, "'weight' has moved", subscriber.pull)
        trained.register_buffer("added", torch.zeros(1, device=DEVICE))
        self.assertRaisesRegex(haulway.InvalidError, "'added' is not as", publisher.publish)

    @unittest.skipIf(DEVICE == "cpu", "it has no streams")
    def test_both_calls_follow_the_current_stream(self):
        master, found, seen = (torch.zeros(1 << 20, device=DEVICE) for _ in range(3))
        publisher, subscriber = self.link({"w": master}, {"w": found})
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for value in 1, 2:
                torch.cuda._sleep(100_000_000)
                master.fill_(value)
                publisher.publish()
                torch.cuda._sleep(100_000_000)
                seen.copy_(found)
                subscriber.pull(TIMEOUT)
                self.assertEqual(
                    [seen.unique().tolist(), found.unique().tolist()], [[value - 1], [value]]
                )


if __name__ == "__main__":
    if DEVICE == "cuda" and not torch.cuda.is_available():
        print("skip: no GPU")
        sys.exit(77)
    unittest.main()
