// The Python face of the engine. _engine.pyi describes it, and runtime/simulator.py checks the arguments.
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <thread>

#include "fabric.h"
#include "recording.h"
#include "simd.h"

namespace py = pybind11;
using namespace ttc;

namespace {

template <class T> T get(py::handle object, const char* name) { return object.attr(name).cast<T>(); }

Chip chip_of(py::handle card, py::handle timing) {
    py::object plan = card.attr("floor_plan");
    Chip chip{};
    chip.grid = get<Point>(card, "grid");
    chip.noc_grid = get<Point>(plan, "size");
    chip.physical_x = get<std::vector<int>>(plan, "worker_x");
    chip.physical_y = get<std::vector<int>>(plan, "worker_y");
    chip.noc_x = get<std::vector<int>>(plan, "translated_x");
    chip.noc_y = get<std::vector<int>>(plan, "translated_y");
    chip.banks = get<decltype(chip.banks)>(plan, "banks");
    chip.banks.resize(get<u32>(card, "dram_banks"));
    chip.l1_base = get<u32>(card, "l1_base");
    chip.l1_bytes = get<u32>(card, "l1_bytes");
    chip.dram_alignment = get<u32>(card, "dram_alignment");
    chip.packet_bytes = get<u32>(card, "packet_bytes");
    chip.dst_tiles = get<u32>(card, "dst_tiles");
    chip.bank_bytes = get<u64>(card, "dram_bank_bytes");
#define X(name) chip.timing.name = get<double>(timing, #name);
    TTC_TIMING_FIELDS(X)
#undef X
    return chip;
}

Import import_of(py::handle routine) {
    Import import;
    import.name = get<std::string>(routine, "name");
    import.issue = get<double>(routine, "issue");
    import.cycles = get<decltype(import.cycles)>(routine, "cycles");
    import.estimated = get<decltype(import.estimated)>(routine, "estimated");
    import.code_bytes = get<u32>(routine, "code_bytes");
    import.threads = get<u32>(routine, "threads");
    import.init = get<std::string>(routine, "init");
    import.init_mask = get<u32>(routine, "init_mask");
    import.slots = get<u32>(routine, "slots");
    import.sfpu = find_sfpu(import.name);
    bool is_init = get<bool>(routine, "sfpu") && import.init.empty();
    std::tie(import.routine, import.is_recorded) = Routines::find(import.name);
    if (import.sfpu || is_init) import.routine = import.sfpu ? run_sfpu : init_sfpu, import.is_recorded = true;
    if (!import.routine) throw std::invalid_argument("it calls " + import.name + ", which this version of ttc lacks");
    return import;
}

// The memory of a contiguous array of exactly `size` bytes.
struct View {
    View(py::handle array, size_t size, bool writable) {
        if (PyObject_GetBuffer(array.ptr(), &buffer, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE)) throw py::error_already_set();
        if (size_t(buffer.len) == size) return;
        PyBuffer_Release(&buffer);
        throw std::invalid_argument("the array is not the size of the buffer");
    }
    ~View() { PyBuffer_Release(&buffer); }
    u8* bytes() const { return static_cast<u8*>(buffer.buf); }
    Py_buffer buffer;
};

u8* l1_of(Machine& machine, size_t core, u64 address, u64 size) {
    if (address + size > machine.chip.l1_bytes) throw std::invalid_argument("the bytes are outside L1");
    return machine.cores.at(core).l1.bytes(address, size);
}

template <class T> py::bytes raw(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

py::list sites_of(const Fault& fault) {
    py::list sites;
    for (const Site& site : fault.sites) sites.append(py::make_tuple(site.x, site.y, site.kernel, site.pc, site.message, site.chip));
    return sites;
}

u64 round_up(u64 size, u64 unit) { return (size + unit - 1) / unit * unit; }

// A row that belongs to no buffer follows each, so that an overrun is caught.
u64 bytes_a_bank(u64 pages, u64 stride, u64 banks) { return round_up(pages, banks) / banks * stride + std::min<u64>(stride, 8192); }

// At the lowest address that is free on all, or none.
std::vector<std::shared_ptr<DramBuffer>> allocate_together(const std::vector<Machine*>& machines, u64 pages, u64 page_bytes) {
    const Chip& chip = machines.at(0)->chip;
    u64 banks = chip.banks.size(), stride = round_up(page_bytes, chip.dram_alignment), size = bytes_a_bank(pages, stride, banks);
    u64 address = 0;
    for (size_t agreed = 0, turn = 0; agreed < machines.size(); turn++) {
        auto found = machines[turn % machines.size()]->dram->first_fit(address, size);
        if (!found) return {};
        agreed = std::exchange(address, *found) == *found ? agreed + 1 : 1;
    }
    std::vector<std::shared_ptr<DramBuffer>> buffers;
    for (Machine* machine : machines) {
        if (!machine->dram->claim(address, size)) return {};
        buffers.push_back(std::make_shared<DramBuffer>(machine->dram, address, pages, page_bytes, stride, banks));
    }
    return buffers;
}

std::shared_ptr<DramBuffer> allocate(Machine& machine, u64 pages, u64 page_bytes) {
    u64 banks = machine.chip.banks.size(), stride = round_up(page_bytes, machine.chip.dram_alignment);
    auto address = machine.dram->allocate(bytes_a_bank(pages, stride, banks));
    return address ? std::make_shared<DramBuffer>(machine.dram, *address, pages, page_bytes, stride, banks) : nullptr;
}

std::shared_ptr<Allocation> allocate_l1(Machine& machine, int columns, int rows, u64 size) {
    size = round_up(size, machine.chip.dram_alignment);
    auto address = machine.l1->allocate(size, columns, rows);
    if (!address) return nullptr;
    auto allocation = std::make_shared<Allocation>(machine.l1, *address);
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++) machine.core_at(x, y).l1.forget(*address, size);
    return allocation;
}

std::shared_ptr<DramBuffer> place(Machine& machine, u64 address, u64 pages, u64 page_bytes) {
    u64 banks = machine.chip.banks.size();
    if (!machine.dram->claim(address, round_up(pages, banks) / banks * page_bytes)) return nullptr;
    return std::make_shared<DramBuffer>(machine.dram, address, pages, page_bytes, page_bytes, banks);
}

std::shared_ptr<Allocation> place_l1(Machine& machine, u64 address, u64 size) {
    if (!machine.l1->claim(address, size, machine.chip.grid[0], machine.chip.grid[1])) return nullptr;
    // A grain that it shares with a neighbour keeps its bytes.
    u64 first = round_up(address, L1::GRAIN), end = address + size;
    for (Core& core : machine.cores) core.l1.forget(first, end - std::min(first, end));
    return std::make_shared<Allocation>(machine.l1, address);
}

// A launch that has let go of the GIL. A fork waits until each wants it back, which is soon, and
// so the child never gets a machine that is half changed.
class Unattended {
public:
    Unattended() {}
    static void hold_up_forks() {
        auto wait = [] {
            while (count_ && PyGILState_Check()) std::this_thread::yield();
        };
        pthread_atfork(wait, nullptr, [] { count_ = 0; });
    }

private:
    static inline std::atomic<int> count_;
    // The count rises while the GIL is still held, and falls before it is waited for.
    struct Rise {
        Rise() { count_++; }
    } rise_;
    py::gil_scoped_release released_;
    struct Fall {
        ~Fall() { count_--; }
    } fall_;
};

using Buffers = std::vector<std::shared_ptr<DramBuffer>>;

std::vector<DramBuffer*> pointers_to(const Buffers& buffers, Machine& machine) {
    std::vector<DramBuffer*> pointers;
    for (auto& buffer : buffers) {
        if (!buffer || buffer->allocator != machine.dram) throw std::invalid_argument("a buffer belongs to another device");
        pointers.push_back(buffer.get());
    }
    return pointers;
}

Result launch(Machine& machine, const Plan& plan, const Buffers& buffers,
              const std::optional<std::vector<u32>>& common_args, bool exact, std::optional<u64> seed, bool timing_only,
              bool timeline, bool keep_nans, double cycle_limit, bool tolerant, py::object progress, Recordings* recordings) {
    if (plan.second_program != SIZE_MAX) throw std::invalid_argument("the plan is of two programs");
    // Short launches keep the GIL: taking it back can cost more than they do.
    std::optional<Unattended> released;
    auto poll = [&] {
        released.reset();
        if (PyErr_CheckSignals()) throw py::error_already_set();
        if (!progress.is_none()) {
            std::vector<int> running;
            auto runs = [](Processor& p) { return p.state != Processor::ABSENT && p.state != Processor::DONE; };
            for (Core* core : machine.active)
                if (std::any_of(core->processors, core->processors + ROLES, runs)) running.push_back(core->index);
            progress(machine.now, running);
        }
        released.emplace();
    };
    Options options{exact, timing_only, timeline, seed.has_value(), keep_nans, seed.value_or(0), cycle_limit, tolerant};
    return machine.launch(plan, pointers_to(buffers, machine), common_args ? &*common_args : nullptr, options, poll, recordings);
}

std::unique_ptr<Fabric> fabric_of(std::vector<Machine*> machines, const std::vector<std::vector<std::pair<Point, int>>>& routers,
                                  py::handle timing, double clock_ghz, u32 payload_bytes, u32 semaphore_bytes) {
    std::vector<std::vector<RouterPlan>> plans(routers.size());
    for (size_t chip = 0; chip < routers.size(); chip++)
        for (auto [node, neighbour] : routers[chip]) plans[chip].push_back({node, neighbour});
    auto cycles = [&](const char* name) { return get<double>(timing, name) * clock_ghz; };
    FabricTiming converted{get<double>(timing, "payload_gb_per_s") / clock_ghz, cycles("hop_ns"), cycles("send_ns"), cycles("receive_ns"),
                           cycles("forward_ns"), cycles("chunk_ns"), cycles("connect_ns"), get<bool>(timing, "shares_processor"), get<u32>(timing, "send_slots"),
                           get<u32>(timing, "receive_slots"), payload_bytes};
    return std::make_unique<Fabric>(std::move(machines), std::move(plans), converted, semaphore_bytes);
}

std::vector<Result> launch_mesh(Fabric& fabric, const std::vector<std::tuple<int, const Plan*, Buffers, std::array<std::vector<u32>, 2>, Time>>& given,
                                bool exact, std::optional<u64> seed, bool timing_only, bool timeline, bool keep_nans, double cycle_limit) {
    std::vector<Fabric::Part> parts;
    for (auto& [chip, plan, buffers, args, start] : given) parts.push_back({chip, plan, pointers_to(buffers, *fabric.machines.at(chip)), args, start});
    std::optional<Unattended> released;
    auto poll = [&] {
        released.reset();
        if (PyErr_CheckSignals()) throw py::error_already_set();
        released.emplace();
    };
    return fabric.launch(parts, {exact, timing_only, timeline, seed.has_value(), keep_nans, seed.value_or(0), cycle_limit}, poll);
}

}  // namespace

PYBIND11_MODULE(_engine, module) {
    static py::handle fault_type = py::exception<Fault>(module, "Fault").release();
    py::register_local_exception_translator([](std::exception_ptr thrown) {
        try {
            std::rethrow_exception(thrown);
        } catch (const Fault& fault) {
            PyErr_SetObject(fault_type.ptr(), py::make_tuple(fault.title, sites_of(fault)).ptr());
        }
    });
    Unattended::hold_up_forks();
    module.attr("IRREGULAR") = Losses::IRREGULAR;
    module.attr("TRAP_BASE") = TRAP_BASE;
    module.attr("CODE_BASE") = CODE_BASE;
    module.attr("DATA_BASE") = LOCAL_BASE + STACK_BYTES;
    module.attr("DRAM_COLUMN") = DRAM_COLUMN;
    module.attr("APPROXIMATE") = APPROXIMATE;
    module.attr("PRECISE_INPUT") = PRECISE_INPUT;
    module.attr("WORMHOLE") = WORMHOLE;
    module.attr("NARROW") = NARROW;
    module.attr("FACES") = FACES;
    module.def("routine_names", Routines::names);
    module.def("use_avx2", [](bool wanted) { return use_avx2 = wanted && has_avx2(); });

    py::class_<Image, std::shared_ptr<Image>>(module, "Image")
        .def(py::init([](py::bytes code, py::bytes data, u32 entry, py::dict routines) {
            std::vector<std::pair<u32, Import>> imports;
            for (auto [address, routine] : routines) imports.emplace_back(address.cast<u32>(), import_of(routine));
            return std::make_shared<Image>(code, data, entry, std::move(imports));
        }))
        .def_readwrite("matmul_phase", &Image::matmul_phase)
        .def_readwrite("stagger_period", &Image::stagger_period)
        .def_readwrite("stagger_cycles", &Image::stagger_cycles)
        .def_readwrite("times_calls", &Image::times_calls)
        .def_readonly("call_sites", &Image::call_sites);

    py::class_<Plan>(module, "Plan")
        .def(py::init<>())
        .def_readwrite("second_program", &Plan::second_program)
        .def("add_kernel", [](Plan& plan, std::shared_ptr<Image> image, int role, u32 stack_bytes, std::vector<int> cores,
                              std::vector<std::vector<u32>> args, std::vector<u32> common_args, int phases, bool dst32,
                              bool full_sync, bool precise_pack, u64 unpack_to_dest) {
            plan.kernels.push_back({image, role, stack_bytes, cores, args, common_args,
                                    {phases, dst32, full_sync, precise_pack, unpack_to_dest}});
        })
        .def("add_buffer", [](Plan& plan, u32 index, std::string name, u32 format, u32 address, u32 page_bytes, u32 pages,
                              bool backed, std::vector<int> cores, bool opaque) {
            plan.buffers.push_back({index, name, Format(format), address, page_bytes, pages, backed, cores, opaque});
        })
        .def("add_semaphore", [](Plan& plan, u32 id, u32 value, std::vector<int> cores) {
            plan.semaphores.push_back({id, value, cores});
        });

    py::class_<Recordings>(module, "Recordings").def(py::init<>()).def_readonly("playbacks", &Recordings::playbacks);

    py::class_<Allocation, std::shared_ptr<Allocation>>(module, "Allocation")
        .def("buffer_address", [](const Allocation& allocation) { return allocation.address; })
        .def("free", &Allocation::free);

    py::class_<DramBuffer, Allocation, std::shared_ptr<DramBuffer>>(module, "DramBuffer")
        .def_readonly("pages", &DramBuffer::pages)
        .def_readonly("page_bytes", &DramBuffer::page_bytes)
        .def("write", [](DramBuffer& buffer, py::handle from) { buffer.write(View(from, buffer.pages * buffer.page_bytes, false).bytes()); })
        .def("read", [](DramBuffer& buffer, py::handle to) { buffer.read(View(to, buffer.pages * buffer.page_bytes, true).bytes()); });

    py::class_<Result>(module, "Result")
        .def_readonly("cycles", &Result::cycles)
        .def_readonly("dram_bytes", &Result::dram_bytes)
        .def_readonly("cores", &Result::cores)
        .def("spent", [](const Result& result) { return raw(result.spent); })
        .def("counters", [](const Result& result) { return raw(result.counters); })
        .def("links", [](const Result& result) { return raw(result.links); })
        .def("banks", [](const Result& result) { return raw(result.banks); })
        .def("calls", [](const Result& result) { return raw(result.calls); })
        .def("stalls", [](const Result& result) { return raw(result.stalls); });

    module.def("allocate_together", allocate_together);
    py::class_<Fabric>(module, "Fabric")
        .def(py::init(&fabric_of), py::keep_alive<1, 2>())
        .def_property_readonly("first_semaphore", &Fabric::first_semaphore)
        .def("launch", launch_mesh)
        .def("traffic", [](Fabric& fabric) {
            std::vector<std::tuple<int, int, double, double, double>> used;
            for (auto& chip : fabric.routers)
                for (auto& router : chip)
                    if (router.packets) used.emplace_back(router.chip, router.channel, router.bytes, router.packets, router.busy);
            return used;
        });

    py::class_<Machine>(module, "Machine")
        .def(py::init([](py::handle card, py::handle timing, u64 first_dram_address, int index) {
            return std::make_unique<Machine>(chip_of(card, timing), first_dram_address, index);
        }))
        .def("allocate", allocate)
        .def("allocate_l1", allocate_l1)
        .def("place", place)
        .def("place_l1", place_l1)
        .def("dram_stats", [](Machine& machine) { return machine.dram->stats(); })
        .def("l1_stats", [](Machine& machine) { return machine.l1->stats(); })
        .def("l1_tensor_bytes", [](Machine& machine) {
            auto tensors = machine.l1->blocks();
            return tensors.empty() ? 0 : machine.chip.l1_bytes - tensors.front().address;
        })
        .def("read_l1", [](Machine& machine, size_t core, u32 address, u32 size) {
            return py::bytes(reinterpret_cast<char*>(l1_of(machine, core, address, size)), size);
        })
        .def("write_l1", [](Machine& machine, size_t core, u32 address, const std::string& bytes) {
            std::memcpy(l1_of(machine, core, address, bytes.size()), bytes.data(), bytes.size());
        })
        .def("launch", launch)
        .def("losses", [](Machine& machine) {
            Losses in_products, elsewhere;
            for (Core* core : machine.active) {
                for (auto [pattern, tiles] : core->lost_in_products.patterns) in_products.add(pattern, tiles);
                for (auto [pattern, tiles] : core->lost_elsewhere.patterns) elsewhere.add(pattern, tiles);
            }
            return std::pair(in_products.patterns, elsewhere.patterns);
        })
        .def("reset_journal", [](Machine& machine, bool open) {
            machine.journal = {};
            machine.journal.is_open = open;
        })
        .def("undo_journal", [](Machine& machine) { machine.journal.undo(); })
        .def("hazards", [](Machine& machine) {
            py::list hazards;
            for (const Fault& hazard : machine.hazards) hazards.append(sites_of(hazard));
            return hazards;
        })
        .def("take_printed", [](Machine& machine) {
            py::list lines;
            for (Printed& line : machine.printed) lines.append(py::make_tuple(line.x, line.y, line.kernel, line.format, line.values));
            machine.printed.clear();
            return lines;
        });
}
