// A backend for CPU tensors that returns what NCCL's does: no work object from a synchronous
// call, and otherwise one whose wait holds up only the current stream. Python runs the streams.
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

namespace {
using namespace c10d;
using Tensors = std::vector<at::Tensor>;
using WorkPointer = c10::intrusive_ptr<Work>;

struct Streams {
    long (*launch)(bool is_async);
    void (*wait)(long number, bool through_future);
};

struct StreamWork : Work {
    Streams streams;
    long number;
    Tensors outputs;
    StreamWork(Streams streams, long number, Tensors outputs)
        : streams(streams), number(number), outputs(std::move(outputs)) {}

    bool wait(std::chrono::milliseconds) override { return streams.wait(number, false), true; }

    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        streams.wait(number, true);
        auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
        future->markCompleted(c10::IValue(outputs));
        return future;
    }
};

struct LikeNccl : Backend {
    Streams streams;
    LikeNccl(int rank, int size, Streams streams) : Backend(rank, size), streams(streams) {}

    WorkPointer start(bool is_async, Tensors outputs) {
        long number = streams.launch(is_async);
        if (!is_async) return nullptr;
        return c10::make_intrusive<StreamWork>(streams, number, std::move(outputs));
    }

    const std::string getBackendName() const override { return "like_nccl"; }
    WorkPointer allreduce(Tensors &tensors, const AllreduceOptions &options) override {
        return start(options.asyncOp, tensors);
    }
    WorkPointer broadcast(Tensors &tensors, const BroadcastOptions &options) override {
        return start(options.asyncOp, tensors);
    }
    WorkPointer _allgather_base(at::Tensor &output, at::Tensor &,
                                const AllgatherOptions &options) override {
        return start(options.asyncOp, {output.zero_()});
    }
    WorkPointer _reduce_scatter_base(at::Tensor &output, at::Tensor &,
                                     const ReduceScatterOptions &options) override {
        return start(options.asyncOp, {output.zero_()});
    }
};
} // namespace

extern "C" void attach(const char *name, long (*launch)(bool), void (*wait)(long, bool)) {
    auto group = resolve_process_group(name);
    auto backend =
        c10::make_intrusive<LikeNccl>(group->getRank(), group->getSize(), Streams{launch, wait});
    // A type that the group does not have yet, or it would keep its old backend.
    group->setBackend(c10::DeviceType::CPU, ProcessGroup::BackendType::UCC, backend);
}
