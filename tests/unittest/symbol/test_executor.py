"""Running bound symbols."""

import concurrent.futures
import json
import sys
import threading

import numpy as np
import pytest

import widend as mx
from support.helpers import linux_only, refused, run_python, same
from widend import nd, sym

pytestmark = pytest.mark.each_device
X, W = sym.var("x"), sym.var("w")


def test_gradients_are_written_added_or_left_alone(ctx):
    net = sym.Group([X * W * sym.var("b"), sym.BlockGrad(sym.var("unused"))])
    args = {name: nd.full(2, value) for value, name in enumerate(net.list_arguments(), 2)}
    grads = {name: nd.ones(2) for name in args}
    reqs = {"x": "write", "w": "add", "unused": "write"}
    executor = net.bind(ctx, args, grads, reqs)
    executor.forward()
    for _ in range(2):
        executor.backward(nd.array([1, 2]))
    wanted = {"x": [12, 24], "w": [17, 33], "b": [1, 1], "unused": [0, 0]}
    assert {name: x.asnumpy().tolist() for name, x in grads.items()} == wanted
    assert args["x"].grad is None


def test_auxiliary_states_move_only_in_training(ctx):
    executor = sym.BatchNorm(X, momentum=0.5, name="bn").simple_bind(ctx, x=(2, 1))
    for is_train, mean in [(False, 0), (True, 2), (True, 3)]:
        executor.forward(is_train, x=[[3], [5]])
        same(executor.aux_dict["bn_moving_mean"], [mean])


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_new_shapes_and_shapes_that_depend_on_values(ctx, grad_req):
    net = sym.contrib.boolean_mask(X + sym.ones((0, 1)), sym.var("mask"))
    executor = net.simple_bind(ctx, grad_req, x=(2, 1), mask=(2,))
    assert executor.outputs == []
    same(executor.forward(x=[[1], [2], [3]], mask=[1, 0, 1])[0], [[2], [4]])
    if grad_req == "write":
        executor.backward()
        same(executor.grad_dict["x"], [[1], [0], [1]])
    with refused(ValueError, "boolean_mask"):
        executor.forward(mask=[1])
    same(executor.forward()[0], [[2], [4]])


def test_results_are_new_and_outputs_follow(ctx):
    given = nd.ones(1)
    executor = sym.Group([X, X * 2]).bind(ctx, [given])
    held, first = executor.outputs, executor.forward()
    first[0][:] = 9
    second = executor.forward(x=[5])
    assert [[x.asscalar() for x in each] for each in (first, second, held)] == [
        [9, 2],
        *[[5, 10]] * 2,
    ]
    same(given, [5])
    executor = (X * 2).bind(ctx, [given])
    first, held = executor.forward()[0], executor.outputs[0]
    executor.forward(x=[1])
    assert (first.asscalar(), held.asscalar()) == (10, 2)


def test_arithmetic_broadcasts_and_its_file_then_says_so(ctx):
    net = X * W
    assert json.loads(net.tojson())["nodes"][-1]["op"] == "elemwise_mul"
    same(net.eval(x=nd.ones((2, 3)), w=nd.array([[2], [3]]))[0], [[2] * 3, [3] * 3])
    assert json.loads(net.tojson())["nodes"][-1]["op"] == "broadcast_mul"


def test_an_array_is_reused_only_when_it_is_dead(ctx):
    kept = X + 1
    net = sym.Group([kept.exp().log() * kept, kept.reshape(-1) + 1, kept])
    given = nd.ones(10_000)
    for got, want in zip(net.eval(x=given), (4, 3, 2), strict=True):
        same(got, np.full(10_000, want, "float32"), rtol=1e-6)
    same(given, np.ones(10_000, "float32"))


@pytest.mark.cpu_only
def test_a_table_past_2_32_rows_gets_a_sparse_gradient():
    net = sym.Embedding(X, W, input_dim=2**32 + 8, output_dim=2, sparse_grad=True)
    executor = net.simple_bind(mx.cpu(), {"w": "write"}, x=(2,))
    executor.arg_dict["w"][2**32 + 3] = 7
    same(executor.forward(True, x=np.array([2**32 + 3, 3]))[0], [[7, 7], [0, 0]])
    executor.backward(nd.array([[1, 2], [3, 4]]))
    same(executor.grad_dict["w"].indices, [3, 2**32 + 3])
    same(executor.grad_dict["w"].data, [[3, 4], [1, 2]])


def test_the_bound_arrays_outlast_inputs_that_do_not_fit(ctx):
    x, grad = nd.zeros(2), nd.zeros(2)
    executor = (X * 2).bind(ctx, [x], [grad], "add")
    for values in (np.array([2**24 + 1, 1]), np.ones(3), np.array([0.5, 1])):
        result = executor.forward(True, x=values)[0]
        same(result.asnumpy().tolist(), values * 2.0)
        result[:] = 0.25
        executor.backward(result)
    same(x, [0.5, 1]), same(grad, [1, 1])


def test_inputs_are_rounded_only_for_layers_that_need_it(ctx):
    large = np.array([[2**24 + 1]])
    executor = (X + 0).simple_bind(ctx, "null", x=(1, 1))
    same(executor.forward(x=large)[0], large)
    same(executor.forward(x=[[0.5]])[0], np.array([[0.5]], "float32"))
    layer = sym.FullyConnected(X, W, num_hidden=1, no_bias=True).simple_bind(ctx, x=(1, 1))
    same(layer.forward(x=large, w=[[1]])[0], large.astype("float32"))
    with refused(ValueError, "int32"):
        X.simple_bind(ctx, "null", {"x": "int32"}, x=(1,)).forward(x=[0.5])


@pytest.mark.cpu_only
def test_threads_share_an_executor():
    net = X + sym.zeros((0, 4))
    for _ in range(20):
        net = net + W
    executor = net.simple_bind(mx.cpu(), "null", x=(1, 4), w=(4,))
    executor.arg_dict["w"][:] = 1

    def serve(number):
        values = np.full((1 + number % 3, 4), number, "float32")
        same(executor.forward(x=values)[0], values + 20)

    list(concurrent.futures.ThreadPoolExecutor(4).map(serve, range(400)))


@pytest.mark.cpu_only
def test_other_threads_run_meanwhile():
    """The loop ends only when this thread has changed its input."""
    flag, started = nd.ones(1), threading.Event()
    _, count = sym.contrib.while_loop(lambda i: X > 0, lambda i: (None, i + 1), W, 10**6)
    executor = count.bind(mx.cpu(), {"x": flag, "w": nd.zeros(1)})
    result = concurrent.futures.ThreadPoolExecutor().submit(
        lambda: started.set() or executor.forward()
    )
    started.wait()
    concurrent.futures.wait([result], timeout=0.02)
    flag[:] = 0
    assert result.result()[0].asscalar() < 10**6


@linux_only
@pytest.mark.cpu_only
@pytest.mark.measures_memory
def test_dead_arrays_are_freed():
    run_python(
        """
        net = mx.sym.var("x")
        for _ in range(30):
            net = net.relu().flip(0) + 1
        x = nd.ones(10_000_000)
        assert peak_during(lambda: net.eval(x=x)) < 2.5 * 40e6
        """
    )


@pytest.mark.cpu_only
def test_depth_is_no_limit():
    def work():
        net = X
        for _ in range(20_000):
            net = net + 1
        executor = sym.load_json(net(x=W).tojson()).simple_bind(mx.cpu(), w=(1,))
        result = executor.forward()[0]
        executor.backward()
        return result.asscalar(), executor.grad_dict["w"].asscalar()

    # Python 3.13 itself overflows a small stack when it frees any long chain of objects.
    usual = threading.stack_size(2**21 if sys.version_info[:2] == (3, 13) else 2**19)
    try:
        assert concurrent.futures.ThreadPoolExecutor().submit(work).result() == (20_000, 1)
    finally:
        threading.stack_size(usual)


def test_the_profiler_and_a_monitor_see_each_node(ctx, tmp_path):
    net = sym.tanh(sym.FullyConnected(X, num_hidden=2, name="fc"), name="top")
    executor, seen = net.simple_bind(ctx, x=(1, 2)), []
    executor.set_monitor_callback(lambda name, array: seen.append(name.decode()), monitor_all=True)
    with mx.profiler.Profile(tmp_path / "trace.json"):
        executor.forward(), executor.backward()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    nodes = {(x["name"], x["args"]["node"]) for x in events if "node" in x.get("args", ())}
    forward = {("FullyConnected", "fc"), ("tanh", "top")}
    assert nodes == forward | {(f"_backward_{op}", node) for op, node in forward}
    assert seen[:2] == ["x", "fc_data"] and seen[-3:] == ["fc_output", "top_data", "top_output"]


def test_groups_of_nodes_run_on_their_own_devices(ctx):
    with mx.AttrScope(ctx_group="far"):
        far = X * sym.var("v")
    executor = (far + W).simple_bind(mx.cpu(), group2ctx={"far": ctx}, x=(1,))
    result = executor.forward(x=[2], v=[3], w=[4])[0]
    executor.backward()
    assert (executor.arg_dict["v"].context, result.context, result.asscalar()) == (
        ctx,
        mx.cpu(),
        10,
    )
    assert [grad.asscalar() for grad in executor.grad_arrays] == [3, 2, 1]


def test_executors_share_arrays(ctx):
    net = sym.FullyConnected(X, W, num_hidden=1, no_bias=True)
    first = net.simple_bind(ctx, x=(3, 2))
    smaller = first.reshape(x=(1, 2))
    other = net.simple_bind(ctx, shared_arg_names=["w"], shared_exec=first, x=(4, 2))
    first.copy_params_from({"w": nd.ones((1, 2)), "x": nd.ones((3, 2))})
    same(smaller.forward()[0], [[2]])
    same(other.forward(x=np.ones((4, 2)))[0], [[2]] * 4)
    with refused(ValueError, "allow_up_sizing"):
        first.reshape(x=(4, 2))
    with refused(ValueError, "'w' would go from"):
        first.reshape(x=(3, 1))
    with refused(ValueError, "'x' has shape"):
        first.copy_params_from({"w": nd.zeros((1, 2)), "x": nd.ones(1)})
    same(first.arg_dict["w"], [[1, 1]])


def test_refusals(ctx):
    net = sym.Embedding(X, W, input_dim=3, output_dim=1, name="table")
    executor = net.simple_bind(ctx, x=(1,))
    with refused(RuntimeError, "call `forward` first"):
        executor.backward()
    executor.forward(x=[2]), executor.backward()
    assert [grad.asnumpy().ravel().tolist() for grad in executor.grad_arrays] == [[0], [0, 0, 1]]
    with refused(IndexError, r"Embedding: .* in node 'table', whose inputs are \(1,\) float32"):
        executor.forward(x=[3])
    with refused(TypeError, "no argument `y`"):
        executor.forward(y=[1])
    with refused(ValueError, "`args` lacks w"):
        net.bind(ctx, {"x": nd.ones(1)})
    with refused(ValueError, "its gradient is"):
        net.bind(ctx, executor.arg_dict, {"w": nd.ones(1)})
    squared = sym.square(X, name="sq").simple_bind(ctx, x=(1,))
    squared.forward()
    squared.arg_dict["x"][:] = 1
    with refused(RuntimeError, "overwritten .* in node 'sq'"):
        squared.backward()
