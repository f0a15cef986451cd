"""Tensors to and from PyTorch, on each device."""

import gc

import gdsembed
import pytest
from conftest import WIDTH, assert_same, need

torch = need("torch")


def keep_busy(device):
    """Queue about a tenth of a second of work on the current stream."""
    if device != "cpu":
        torch.cuda._sleep(200_000_000)


def side_stream(device):
    return (
        torch.cuda.stream(torch.cuda.Stream()) if device != "cpu" else torch.no_grad()
    )


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"]
)
def test_inputs_of_any_type_and_stride(engine, device, dtype):
    tokens = torch.randn(WIDTH, 5, device=device).to(torch.float8_e4m3fn)
    want = tokens.float().T.cpu().numpy()
    given = tokens.to(getattr(torch, dtype)).T.requires_grad_()
    engine.put(torch.tensor([70], device=device), [given])
    assert_same(engine.read(torch.tensor([70])).documents(), [want])
    assert list(engine.search(given)) == list(engine.search(want))


def test_a_tensor_shares_memory_and_outlives_everything(tmp_path, documents, device):
    engine = gdsembed.create(
        tmp_path / "s", None, documents, device=torch.device(device)
    )
    batch = engine.read([1])
    tensor = torch.from_dlpack(batch.bow)
    assert str(tensor.device) == device == batch.bow.device
    assert tensor.data_ptr() == torch.from_dlpack(batch.bow).data_ptr()
    assert torch.from_dlpack(engine.read([]).bow).shape == (0, WIDTH)
    engine.close()
    del batch, engine
    gc.collect()
    assert_same(tensor.cpu().numpy(), documents[1])


def test_memory_is_not_reused_under_a_consumers_kernel(engine, documents, device):
    with side_stream(device):
        tensor = torch.from_dlpack(engine.read([1]).bow)
        keep_busy(device)
        late_copy = tensor.clone()
        del tensor
        others = [engine.read([i]) for i in range(2, 60)]
        assert_same(late_copy.cpu().numpy(), documents[1])
    assert_same(others[0].documents(), documents[2:3])


def test_read_into_waits_for_earlier_work(engine, documents, device):
    with side_stream(device):
        out = torch.empty(len(documents[3]), WIDTH, dtype=torch.half, device=device)
        keep_busy(device)
        out.fill_(9)
        engine.read_into([3], bow=out)
        assert_same(out.cpu().numpy(), documents[3])
    with pytest.raises(ValueError, match="in place"):
        engine.read_into([3], bow=out.requires_grad_())


def test_a_tensor_on_another_device_is_refused(engine, device):
    if device == "cpu":
        pytest.skip("it needs two devices")
    with pytest.raises(ValueError, match="host memory"):
        engine.read_into([3], bow=torch.empty(9, WIDTH, dtype=torch.half))


def test_layouts_and_gradients(engine, documents, device):
    padded = torch.randn(2, 8, 3, device=device, dtype=torch.bfloat16).transpose(1, 2)
    packed = torch.from_dlpack(gdsembed.pack(padded, torch.tensor([3, 1])))
    assert torch.equal(packed, torch.cat([padded[0], padded[1, :1]]))
    again = torch.from_dlpack(gdsembed.pad(packed, [3, 1], pad_to=4))
    gdsembed.update(again, padded[:, :1], start=3)
    assert torch.equal(again[0], padded[0, [0, 1, 2, 0]]) and not again[1, 1:3].any()

    engine.cache.resize(1 << 20)
    gradient = torch.from_dlpack(engine.read([3]).bow).float()
    engine.cache.apply_gradient([3], 2, bow=gradient, skip_missing=True)
    assert_same(engine.read([3]).documents(), [-documents[3]])


@pytest.mark.parametrize("torch_first", [False, True])
def test_either_order_of_import_and_a_clean_exit(run, engine, device, torch_first):
    source = f"""
        {"import torch" if torch_first else ""}
        engine = gdsembed.open("store", "{device}")
        import torch
        tensor = torch.from_dlpack(engine.read([1]).bow)
        print((tensor.float() @ tensor.float().T).device)
    """
    assert run(source) == device


def test_data_loader_workers_open_their_own_engines(run, engine):
    source = """
        import torch

        class Lengths(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, i):
                return int(gdsembed.open("store", "cpu").read([i]).lengths[0])

        loader = torch.utils.data.DataLoader(Lengths(), 4, num_workers=1, multiprocessing_context="fork")
        print(next(iter(loader)).tolist())
    """
    assert run(source) == str(engine.lengths(range(4)).tolist())
