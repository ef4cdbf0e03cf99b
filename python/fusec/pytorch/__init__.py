"""From the graphs that TorchDynamo captures to specs.

Dynamo's graph holds Python's calls, however they were spelled. Each is replaced by the ATen
operators that PyTorch turns it into, after autocast and before autograd, where `mish` and
`layer_norm` are still whole. The language has the same operators, and the compiler says whether it
supports a call.

    values     what is known about a node: shapes, symbolic sizes, memory
    effects    what a node does besides giving a value
    calls      a call in the language, and the arguments of an ATen operator by name
    operators  the table: ATen's operators as calls in the language
    indexed    its rows for indices, resampling and losses
    recorder   the ATen operators that a piece of Python runs
    transforms `torch.func.grad` and `checkpoint` inside a graph
    resizing   eager's types after `interpolate` under autocast, which Dynamo has wrong
    lowering   Dynamo's graph as ATen operators
    writes     in-place operators as pure ones, by PyTorch's functionalisation
    assignments writes that stay, as statements of an exported spec
    group      the nodes of one spec, with its parameters and results
    batch      the batch size, where the graph has it as a number
    naming     the names and sizes in a spec
    writer     a group of nodes as a spec
    plans      plans for a group, made before it has any tensors
    support    why a node cannot go into a spec
    integers   Python's integers that change, as parameters
    flow       which values a gradient passes through, and which it reads
    heads      where autograd needs a group to end
    statistics a norm's mean and variance as values that can be saved
    partition  which nodes form groups, and in which order everything runs
    lifetimes  which tensors a backward pass may read without a copy
    tape       what a forward pass saves, by cost
    backward   a group's backward pass, as another group
    autograd   a launch as a node of PyTorch's autograd
    fallback   a group as PyTorch's calls
    region     a group as a function of tensors, with its gradient
    forks      a value for two regions, and the sum of their gradients
    scratch    which tensors between regions their reader may overwrite
    frames     a strided tensor as a view of dense memory
    options    the options of the backend
    recording  one call as a CUDA graph, with its backward pass
    replay     which calls such a graph may serve
    backend    torch.compile(backend="fusec")
    capture    a whole model as one graph, without running it
    generality whether that graph holds at every batch size
    dynamic    the sizes that `dynamic_shapes` leaves open
    export     fusec.export
    package    fusec.package
    kernels    a kernel from fusec.compile, with its gradient
    outlines   its results for symbolic sizes
    custom_op  the same as an operator, for PyTorch's tracers
"""
