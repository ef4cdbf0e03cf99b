"""From the graphs that TorchDynamo captures to specs.

These graphs hold the calls that the model's code made, such as `F.group_norm`, and the language
has the same operators. So a call is translated by name, and the compiler says if it is supported.

    values     what Dynamo knows about a node: shapes, symbolic sizes, shared memory
    calls      one node as a call in the language
    group      the nodes of one spec, with its parameters and results
    batch      the batch size, where the graph has it as a number
    naming     the names and sizes in a spec
    writer     a group of nodes as a spec
    plans      plans for a group, made before it has any tensors
    support    why a node cannot go into a spec
    rewrites   changes to the graph that put more of it within reach
    partition  which nodes form groups, and in which order everything runs
    region     a group as a function of tensors, with its gradient
    options    the options of the backend
    backend    torch.compile(backend="fusec")
    capture    a whole model as one graph, without running it
    generality whether that graph holds at every batch size
    export     fusec.export
"""
