// Runs a grid of PTX threads, and fails on what real hardware would fault on, hang on or leave undefined.
//
// Nothing runs in lockstep. A thread runs until it has to wait, and is often set aside just before an atomic, so code
// that leans on convergence or on winning a race goes wrong here. So does code that leans on a cache being fresh.
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "instruction.h"

constexpr u8 POISON = 0xcd;
constexpr u32 RESIDENT_BLOCKS = 3;
// The first places of each frame, as `ptx.py` numbers them.
enum { TID = 3, NTID, CTAID, NCTAID, LANEID };

struct Function {
  const Instruction* code;
  u32 registers;  // the frame's size; constants come first
  u32 constant_count;
  const u64* constants;
  u32 symbol_count;  // constants that are offsets into the frame's local memory
  u32 local_bytes;
  const u32* symbols;
  u32 result_bytes, argument_bytes;  // these come first in local memory, in this order
};

struct Launch {
  const Function* functions;
  const u8* arguments;
  u32 entry, blocks, block_size, shared_bytes, stack_bytes;
};

struct Frame {
  const Function* function;
  const Instruction* next;
  u32 registers, local;  // where the frame starts
};

enum State : u8 { running, at_warp_operation, at_barrier, exited };

struct Thread {
  State state;
  bool carry, was_set_aside;
  u32 index;
  std::vector<Frame> frames;
  std::vector<u64> registers;
  std::unique_ptr<u8[]> local;

  u64* frame() { return registers.data() + frames.back().registers; }
  const Instruction& current() { return frames.back().next[-1]; }
  u64& operand(int position) { return frame()[current().operands[position]]; }
};

// The last time that a byte of shared memory was touched.
struct Touch { u32 thread, barriers = ~0u, warp_barriers; };

struct Block {
  u32 index, alive = 0, waiting, barriers;
  bool has_fenced;
  u32 warp_barriers[32];
  std::vector<Thread> threads;
  std::vector<u8> shared;
  std::vector<Touch> writes, reads;
};

// A page of global memory that the launch has changed.
struct Page {
  static constexpr u32 SIZE = 4096, NOBODY = 0, SEVERAL = ~0u;
  u8 at_launch[SIZE];
  u32 users[SIZE] = {};  // for each byte, 1 + the block that has changed it or used an atomic on it
};

static std::map<u64, u64> allocations;  // start to end

class Machine {
 public:
  explicit Machine(const Launch& launch) : launch(launch) {}
  const Instruction* culprit = nullptr;

  void run() {
    std::vector<Block> blocks(std::min(launch.blocks, RESIDENT_BLOCKS));
    u32 started = 0;
    for (bool any = true; any;) {
      any = false;
      for (Block& block : blocks) {
        // Blocks start from the last, so that nothing leans on their order.
        if (!block.alive && started < launch.blocks) start(block, launch.blocks - ++started);
        if (block.alive) any = true, advance(block);
      }
    }
  }

 private:
  const Launch launch;
  u64 seed = 1, recent[4][2] = {};
  std::unordered_map<u64, Page> pages;

  u32 random() { return (seed = seed * 6364136223846793005 + 1442695040888963407) >> 33; }

  void start(Block& block, u32 index) {
    block.index = index, block.alive = launch.block_size, block.waiting = block.barriers = 0;
    block.has_fenced = false;
    std::fill_n(block.warp_barriers, 32, 0);
    block.shared.assign(launch.shared_bytes, POISON);
    block.writes.assign(launch.shared_bytes, {});
    block.reads.assign(launch.shared_bytes, {});
    block.threads.resize(launch.block_size);
    for (u32 number = 0; number < launch.block_size; ++number) {
      Thread& thread = block.threads[number];
      thread.state = running, thread.index = number, thread.was_set_aside = false;
      if (!thread.local) thread.local.reset(new u8[local_limit()]);
      enter(block, thread, launch.functions[launch.entry], launch.arguments);
    }
  }

  u32 local_limit() const { return launch.functions[launch.entry].local_bytes + launch.stack_bytes; }

  void enter(Block& block, Thread& thread, const Function& function, const u8* arguments) {
    Frame frame{&function, function.code, 0, 0};
    if (!thread.frames.empty()) {
      const Frame& caller = thread.frames.back();
      frame.registers = caller.registers + caller.function->registers;
      frame.local = caller.local + caller.function->local_bytes;
    }
    if (frame.local + function.local_bytes > local_limit()) fail("the stack of %u bytes overflowed", launch.stack_bytes);
    thread.frames.push_back(frame);
    thread.registers.resize(std::max<size_t>(thread.registers.size(), frame.registers + function.registers));
    u64* values = thread.frame();
    u8* local = thread.local.get() + frame.local;
    memcpy(values, function.constants, function.constant_count * sizeof(u64));
    for (u32 symbol = 0; symbol < function.symbol_count; ++symbol) values[function.symbols[symbol]] += (u64)local;
    values[TID] = thread.index, values[NTID] = launch.block_size, values[LANEID] = thread.index % 32;
    values[CTAID] = block.index, values[NCTAID] = launch.blocks;
    memset(local, POISON, function.local_bytes);
    memcpy(local + function.result_bytes, arguments, function.argument_bytes);
  }

  void advance(Block& block) {
    bool moved = false;
    const u32 size = launch.block_size, first = random() % size, step = random() % 2 ? 1 : size - 1;
    for (u32 turn = 0, number = first; turn < size; ++turn, number = (number + step) % size) {
      Thread& thread = block.threads[number];
      if (thread.state != running) continue;
      moved = true;
      try {
        execute(block, thread);
        if (thread.state == at_warp_operation) try_warp_operation(block, thread);
        else if (block.waiting && block.waiting == block.alive) open_barrier(block);
      } catch (Fault& fault) {
        if (!thread.frames.empty()) culprit = &thread.current();
        fault.message += ", in thread " + std::to_string(number) + " of block " + std::to_string(block.index);
        throw;
      }
    }
    if (moved) return;
    for (Thread& thread : block.threads)
      if (thread.state == at_warp_operation) {
        culprit = &thread.current();
        fail("deadlock: thread %u waits for the lanes %08x, and not all of them come", thread.index, mask_of(thread));
      }
    fail("deadlock in block %u", block.index);
  }

  // Memory

  u8* locate(Block& block, Thread& thread, Space space, u64 address, u32 size) {
    const u64 shared = (u64)block.shared.data(), local = (u64)thread.local.get();
    if (space == space_shared) address = shared + (u32)address;
    const bool is_shared = address - shared < launch.shared_bytes && address + size <= shared + launch.shared_bytes;
    const Frame& frame = thread.frames.back();
    const u64 used = frame.local + frame.function->local_bytes;
    const bool is_local = address - local < used && address + size <= local + used;
    const bool fits = space == space_shared ? is_shared : space == space_local ? is_local
                      : (space == space_generic && (is_shared || is_local)) || is_allocated(address, size);
    if (!fits) fail("an access of %u bytes is out of range", size);
    if (address % size) fail("an access of %u bytes is misaligned", size);
    return (u8*)address;
  }

  bool is_allocated(u64 address, u32 size) {
    for (auto& range : recent)
      if (address >= range[0] && address < range[1]) return address + size <= range[1];
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin() || address >= (--found)->second) return false;
    auto& range = recent[random() % 4];
    range[0] = found->first, range[1] = found->second;
    return address + size <= range[1];
  }

  // Two threads race if one changes what the other touches, with no barrier between them.
  void check_race(Block& block, Thread& thread, const u8* address, bool writes, bool is_atomic) {
    const u64 byte = address - block.shared.data();
    if (byte >= launch.shared_bytes) return;
    const Touch now{thread.index, block.barriers, block.warp_barriers[thread.index / 32]};
    const auto races = [&](const Touch& last) {
      const bool warp_met = last.thread / 32 == now.thread / 32 && last.warp_barriers != now.warp_barriers;
      return last.barriers == now.barriers && last.thread != now.thread && !warp_met;
    };
    if (races(block.writes[byte])) fail("a race on shared memory with a store of thread %u", block.writes[byte].thread);
    if (writes && races(block.reads[byte])) fail("a race on shared memory with a load of thread %u", block.reads[byte].thread);
    if (!is_atomic) (writes ? block.writes : block.reads)[byte] = now;
  }

  void note_use(Block& block, const u8* address, u32 size) {
    const u64 start = (u64)address % Page::SIZE;
    auto [found, is_new] = pages.try_emplace((u64)address - start);
    if (is_new) memcpy(found->second.at_launch, address - start, Page::SIZE);
    for (u32* user = found->second.users + start; size--; ++user)
      *user = *user == Page::NOBODY || *user == block.index + 1 ? block.index + 1 : Page::SEVERAL;
  }

  // The read-only cache misses every change. The ordinary one misses one other block's, until a fence.
  u64 cached(Block& block, const Instruction& in, const u8* address, u32 size, u64 fresh) {
    const u64 start = (u64)address % Page::SIZE;
    const auto found = pages.find((u64)address - start);
    if (found == pages.end()) return fresh;
    for (u32 byte = 0; byte < size; ++byte) {
      const u32 user = found->second.users[start + byte];
      if (in.has(flag_nc) || (!block.has_fenced && user != block.index + 1 && user != Page::SEVERAL))
        ((u8*)&fresh)[byte] = found->second.at_launch[start + byte];
    }
    return fresh;
  }

  // The address is operand 0. A load's destinations, a store's values and an atomic's result and values follow it.
  void access(Block& block, Thread& thread, const Instruction& in, u64* frame) {
    const u32 size = in.type.bits / 8;
    u8* address = locate(block, thread, in.space, frame[in.operands[0]] + in.offset, size * in.count);
    const bool is_global = in.space == space_global || (in.space == space_generic && is_allocated((u64)address, size));
    for (u32 element = 0; element < in.count; ++element, address += size) {
      u64& operand = frame[in.operands[1 + element]];
      u64 old = size == 4 ? *(u32*)address : size == 8 ? *(u64*)address : size == 2 ? *(uint16_t*)address : *address;
      u64 value = old;
      if (in.opcode == op_st) value = operand;
      else if (in.opcode == op_red) value = combine(in, old, operand);
      else if (in.opcode == op_atom && in.mode != mode_cas) value = combine(in, old, frame[in.operands[2]]);
      else if (in.opcode == op_atom && in.type.fit(frame[in.operands[2]]) == in.type.fit(old)) value = frame[in.operands[3]];
      const bool changes = in.type.fit(value) != in.type.fit(old);
      if (launch.shared_bytes && (changes || in.opcode == op_ld)) check_race(block, thread, address, changes, in.has(flag_volatile));
      if (is_global && (in.opcode != op_ld || in.has(flag_volatile))) note_use(block, address, size);
      else if (is_global) old = cached(block, in, address, size, old);
      if (in.opcode == op_ld || in.opcode == op_atom) operand = in.type.fit(old);
      if (!changes) continue;
      if (size == 4) *(u32*)address = value;
      else memcpy(address, &value, size);
    }
  }

  // Threads

  void execute(Block& block, Thread& thread) {
    u64* frame = thread.frame();
    Frame* top = &thread.frames.back();
    while (true) {
      const Instruction& in = *top->next++;
      if ((frame[in.guard] & 1) == in.has(flag_negated)) continue;
      u64& result = frame[in.operands[0]];
      const u64 a = frame[in.operands[1]], b = frame[in.operands[2]];
      switch (in.opcode) {
        case op_mov: result = a + in.offset; break;
        case op_selp: result = frame[in.operands[3]] & 1 ? a : b; break;
        case op_setp: result = compare(in, in.type, a, b); break;
        case op_set: result = !compare(in, in.source, a, b) ? 0 : in.type.kind == 'f' ? to_bits(1.0f) : ~0ull; break;
        case op_testp: result = in.mode == mode_finite ? std::isfinite(as_double(in.type, a)) : std::isinf(as_double(in.type, a)); break;
        case op_cvt: result = convert(in, a); break;
        case op_pack: case op_unpack: {
          const u32 bits = in.type.bits / in.count;
          u64 whole = in.opcode == op_pack ? 0 : result;
          for (u32 part = 0; part < in.count; ++part) {
            u64& piece = frame[in.operands[1 + part]];
            if (in.opcode == op_pack) whole |= (piece & low_bits(bits)) << part * bits;
            else piece = whole >> part * bits & low_bits(bits);
          }
          if (in.opcode == op_pack) result = whole;
          break;
        }
        case op_cvta: {
          const u64 base = in.space == space_shared ? (u64)block.shared.data() : 0;
          result = in.offset + (in.mode == mode_to ? a - base : a + base);
          break;
        }
        case op_ld: case op_st: case op_atom: case op_red:
          if (in.has(flag_volatile) && !thread.was_set_aside && random() % 4 == 0) {
            thread.was_set_aside = true, --top->next;
            return;
          }
          thread.was_set_aside = false;
          access(block, thread, in, frame);
          break;
        case op_membar: block.has_fenced = true; break;
        case op_bra: top->next = top->function->code + in.offset; break;
        case op_brx: top->next += (u32)result; break;  // a table of branches follows
        case op_call:  // (where the result goes, where the arguments are)
          enter(block, thread, launch.functions[in.offset], (u8*)a);
          frame = thread.frame(), top = &thread.frames.back();
          break;
        case op_ret: {
          const Frame callee = *top;
          thread.frames.pop_back();
          if (thread.frames.empty()) {
            thread.state = exited, --block.alive;
            return;
          }
          frame = thread.frame(), top = &thread.frames.back();
          memcpy((u8*)thread.operand(0), thread.local.get() + callee.local, callee.function->result_bytes);
          break;
        }
        case op_trap: fail("a trap%s", "");
        case op_bar: thread.state = at_barrier, ++block.waiting; return;
        case op_syncwarp: case op_vote: case op_shfl: case op_redux: thread.state = at_warp_operation; return;
        default:
          if (in.type.kind != 'f') result = integer_arithmetic(in, frame, thread.carry);
          else if (in.type.bits == 32) result = float_arithmetic<float>(in, a, b, frame[in.operands[3]]);
          else if (in.type.bits == 64) result = float_arithmetic<double>(in, a, b, frame[in.operands[3]]);
          else fail("f%d arithmetic is not emulated", in.type.bits);
      }
    }
  }

  // A barrier's operands are (result, number, predicate).
  void open_barrier(Block& block) {
    Thread* first = nullptr;
    u32 count = 0;
    for (Thread& thread : block.threads) {
      if (thread.state == exited) {
        if (!block.alive) continue;
        fail("thread %u has exited while others wait at a barrier", thread.index);
      }
      if (!first) first = &thread;
      const Instruction &mine = thread.current(), &theirs = first->current();
      const bool same_kind = mine.mode == theirs.mode && thread.operand(1) == first->operand(1);
      if (!same_kind || (&mine != &theirs && (mine.has(flag_aligned) || theirs.has(flag_aligned))))
        fail("threads wait at different barriers, on lines %u and %u", mine.line, theirs.line);
      count += thread.operand(2) & 1;
    }
    for (Thread& thread : block.threads) {
      const Mode mode = thread.current().mode;
      if (mode != mode_none) thread.operand(0) = mode == mode_popc ? count : mode == mode_or ? count > 0 : count == block.alive;
      thread.state = running;
    }
    block.waiting = 0, ++block.barriers;
  }

  // A warp operation's operands are (result, value, lane, limits, mask, whether the lane was in range).
  static u32 mask_of(Thread& thread) { return thread.operand(4); }

  void try_warp_operation(Block& block, Thread& last) {
    const Instruction& in = last.current();
    const u32 mask = mask_of(last), first = last.index / 32 * 32;
    Thread* warp = &block.threads[first];
    if (!(mask >> last.index % 32 & 1)) fail("the mask %08x lacks the calling lane", mask);
    if (first + 31 - std::countl_zero(mask) >= launch.block_size) fail("the mask %08x has a lane that does not exist", mask);
    // The neighbours are the likeliest to be missing, so look at them first.
    for (const u32 lane : {(last.index + 1) % 32, (last.index + 31) % 32})
      if (mask >> lane & 1 && warp[lane].state != at_warp_operation) return;
    for (u32 rest = mask; rest; rest &= rest - 1) {
      Thread& other = warp[std::countr_zero(rest)];
      if (other.state != at_warp_operation || mask_of(other) != mask) return;
      if (&other.current() != &in) fail("the lanes %08x meet from lines %u and %u", mask, in.line, other.current().line);
    }
    u32 values[32], total = 0;
    std::fill_n(values, 32, POISON * 0x01010101u);
    for (u32 rest = mask; rest; rest &= rest - 1) {
      const u32 lane = std::countr_zero(rest), value = values[lane] = warp[lane].operand(1);
      if (in.opcode == op_redux) total = rest == mask ? value : combine(in, total, value);
      else total |= (value & 1) << lane;
    }
    for (u32 rest = mask; rest; rest &= rest - 1) {
      const u32 lane = std::countr_zero(rest);
      Thread& thread = warp[lane];
      thread.state = running;
      if (in.opcode == op_shfl) thread.operand(0) = values[shuffle_source(thread, lane)];
      else if (in.opcode != op_syncwarp) thread.operand(0) = in.mode == mode_any ? total != 0 : in.mode == mode_all ? total == mask : total;
    }
    block.warp_barriers[first / 32] += in.opcode == op_syncwarp;
  }

  static int shuffle_source(Thread& thread, int lane) {
    const Mode mode = thread.current().mode;
    const int b = thread.operand(2) & 31, segment = thread.operand(3) >> 8 & 31;
    const int limit = (lane & segment) | (thread.operand(3) & 31 & ~segment);
    const int source = mode == mode_up ? lane - b : mode == mode_down ? lane + b : mode == mode_bfly ? lane ^ b
                       : (lane & segment) | (b & ~segment);
    return (thread.operand(5) = mode == mode_up ? source >= limit : source <= limit) ? source : lane;
  }
};

extern "C" {

void register_memory(u64 start, u64 size) { allocations[start] = start + size; }
void forget_memory(u64 start) { allocations.erase(start); }

// Returns null, or what went wrong and the line of the PTX.
const char* run_grid(const Launch* launch, u32* line) {
  static std::string message;
  Machine machine(*launch);
  try {
    machine.run();
    return nullptr;
  } catch (const Fault& fault) {
    *line = machine.culprit ? machine.culprit->line : 0;
    return (message = fault.message).c_str();
  }
}

// The one symbol that NVIDIA's bindings look up. They ask it for all the others, which `fake_driver.py` provides.
int cuGetProcAddress_v2(const char* name, void** function, int, u64, int* status);
static std::map<std::string, void*> entry_points = {{"cuGetProcAddress", (void*)cuGetProcAddress_v2}};
void provide(const char* name, void* function) { entry_points[name] = function; }
int cuGetProcAddress_v2(const char* name, void** function, int, u64, int* status) {
  const auto found = entry_points.find(name);
  *function = found == entry_points.end() ? nullptr : found->second;
  if (status) *status = !*function;
  return 0;
}
}
