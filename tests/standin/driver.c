/* A stand-in libnvidia-ml.so.1. Its state is a file that the test maps too, so a test changes the load or
 * injects a fault by writing to memory. driver.py supplies the KEYS and CALLS lists and mirrors the layout. */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { KEYS, KEY_COUNT };
enum { CALLS, CALL_COUNT };
enum { SUCCESS = 0, BAD_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, NO_ROOM = 7, HANG = -1, CRASH = -2, CRASH_ONCE = -3 };

typedef struct {
  char name[96], uuid[96];
  double value[KEY_COUNT];
  int64_t fault[CALL_COUNT], calls[CALL_COUNT];
  double delay[CALL_COUNT];
  uint64_t pids[8], process_bytes[8], process_busy[8];
} Unit;
typedef struct { double taken; Unit *unit; } GpmSample;

static volatile Unit *units; /* units[0] stands for the driver itself */
#define EACH(u) for (Unit *u = (Unit *)units + 1; u < units + UNITS; u++) if (u->value[present])
#define CHECK(unit, call) do { int code = enter(unit, call); if (code) return code; } while (0)

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

__attribute__((constructor)) static void map_state(void) {
  int file = open(getenv("STANDIN_NVML"), O_RDWR);
  units = mmap(NULL, UNITS * sizeof(Unit), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
}

/* A null handle crashes here, as it does in the real library. */
static int enter(volatile Unit *unit, int call) {
  unit->calls[call]++;
  if (unit->delay[call]) for (double end = now() + unit->delay[call]; now() < end;) continue;
  while (unit->fault[call] == HANG) usleep(20000);
  if (unit->fault[call] == CRASH) raise(SIGSEGV);
  if (unit->fault[call] == CRASH_ONCE) unit->fault[call] = 0, raise(SIGSEGV);
  if (unit->fault[call]) return unit->fault[call];
  return unit == units || unit->value[present] ? SUCCESS : BAD_ARGUMENT;
}
static int on_board(Unit *u, int call) { CHECK(u, call); return u->value[parent] ? BAD_ARGUMENT : SUCCESS; }
static int on_slice(Unit *u, int call) { CHECK(u, call); return u->value[parent] ? SUCCESS : NOT_SUPPORTED; }
static int on_whole(Unit *u, int call) { CHECK(u, call); return u->value[parent] || u->value[mig] ? NOT_SUPPORTED : SUCCESS; }
static int is_slice_of(Unit *u, Unit *board) { return u->value[parent] == board - units; }

/* The running total of a rate. */
static double total(Unit *u, int key) {
  static double sums[UNITS][KEY_COUNT], times[UNITS][KEY_COUNT];
  double *sum = &sums[u - units][key], *then = &times[u - units][key], t = now();
  if (*then) *sum += u->value[key] * (t - *then);
  *then = t;
  return *sum + u->value[counter_start];
}

int nvmlInitWithFlags(unsigned flags) { return enter(units, Init); }
int nvmlShutdown(void) { return enter(units, Shutdown); }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", *units->name ? (char *)units->name : "580.0.0"); return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  CHECK(units, Count);
  *count = 0;
  EACH(u) *count += !u->value[parent];
  return SUCCESS;
}
int nvmlDeviceGetHandleByIndex_v2(int index, Unit **handle) {
  EACH(u) if (!u->value[parent] && !index--) { CHECK(u, Handle); *handle = u; return SUCCESS; }
  return BAD_ARGUMENT;
}
int nvmlDeviceGetMigDeviceHandleByIndex(Unit *board, unsigned wanted, Unit **handle) {
  CHECK(board, MigHandle);
  EACH(u) if (is_slice_of(u, board) && u->value[slot] == wanted) { *handle = u; return SUCCESS; }
  return NOT_FOUND;
}
int nvmlDeviceGetName(Unit *u, char *text, unsigned size) { CHECK(u, Name); snprintf(text, size, "%s", u->name); return SUCCESS; }
int nvmlDeviceGetUUID(Unit *u, char *text, unsigned size) { CHECK(u, Uuid); snprintf(text, size, "%s", u->uuid); return SUCCESS; }

/* GETTER(name, scope, call, parameters after the handle, statement) */
#define GETTER(name, scope, call, parameters, ...) \
  int nvmlDeviceGet##name(Unit *u, UNWRAP parameters) { \
    int code = scope(u, call); \
    double *v = u->value; \
    if (!code) { __VA_ARGS__; } \
    return (void)v, code; \
  }
#define UNWRAP(...) __VA_ARGS__
GETTER(PciInfo_v3, on_board, Pci, (uint32_t *out), out[5] = u - units)
GETTER(CudaComputeCapability, on_board, Capability, (int *major, int *minor), *major = v[capability], *minor = 0)
GETTER(NumGpuCores, on_whole, Capability, (unsigned *out), *out = v[sms] * (v[capability] > 8 ? 128 : 64))
GETTER(EnforcedPowerLimit, on_board, PowerLimit, (unsigned *out), *out = v[power_limit] * 1000)
GETTER(MigMode, on_board, MigMode, (unsigned *current, unsigned *pending), *current = *pending = v[mig])
GETTER(MaxMigDeviceCount, on_board, MigHandle, (unsigned *out), *out = 7)
GETTER(GpuInstanceId, on_slice, Instance, (unsigned *out), *out = v[gi])
GETTER(ComputeInstanceId, on_slice, Instance, (unsigned *out), *out = v[ci])
GETTER(Attributes_v2, on_slice, Instance, (uint32_t *out), out[0] = v[sms], out[6] = out[7] = v[slices], out[8] = v[mem_total] / 1048576)
GETTER(UtilizationRates, on_whole, Utilization, (unsigned *out), out[0] = v[gpu_util], out[1] = v[mem_util])
GETTER(MemoryInfo, enter, Memory, (uint64_t *out), out[0] = v[mem_total], out[2] = v[mem_used] + v[mem_reserved])
GETTER(MemoryInfo_v2, enter, MemoryV2, (uint64_t *out), out[1] = v[mem_total], out[2] = v[mem_reserved], out[4] = v[mem_used])
GETTER(PowerUsage, on_board, Power, (unsigned *out), *out = v[power] * 1000)
GETTER(TotalEnergyConsumption, on_board, Energy, (uint64_t *out), *out = total(u, power) * 1000)
GETTER(Temperature, on_board, Temperature, (unsigned sensor, unsigned *out), *out = v[temperature])
GETTER(TemperatureV, on_board, TemperatureV, (int *out), out[2] = v[temperature])
GETTER(ClockInfo, on_board, Clock, (unsigned kind, unsigned *out), *out = kind == 1 ? v[sm_clock] : 1)
GETTER(CurrentClocksEventReasons, on_board, EventReasons, (uint64_t *out), *out = v[throttle])
GETTER(CurrentClocksThrottleReasons, on_board, ThrottleReasons, (uint64_t *out), *out = v[throttle])
GETTER(PcieThroughput, on_board, Pcie, (unsigned rx, unsigned *out), usleep(20000), *out = v[rx ? pcie_rx : pcie_tx] / 1024)

typedef struct { uint32_t id, scope; int64_t stamp, latency; uint32_t type, code; uint64_t value; } Field;
static void fill_fields(Unit *u, int count, Field *fields) {
  for (Field *f = fields; count--; f++) {
    f->type = 3;
    f->code = f->id == 138 || f->id == 139 ? SUCCESS : NOT_SUPPORTED;
    /* The traffic is spread over twelve links; only the all-links scope gives the whole of it. */
    if (!f->code) f->value = total(u, f->id == 138 ? nvlink_tx : nvlink_rx) / 1024 / (f->scope == UINT32_MAX ? 1 : 12);
  }
}
GETTER(FieldValues, on_board, Fields, (int count, Field *fields), fill_fields(u, count, fields))

/* The profiles of a board that no table knows: its halves and the whole, and a half with media engines. */
typedef struct { uint32_t version, id, p2p, slices, instances, sms, engines[5]; uint64_t mebibytes; char name[96]; } Profile;
int nvmlDeviceGetGpuInstanceProfileInfoV(Unit *u, unsigned kind, Profile *out) {
  CHECK(u, Profiles);
  if (!u->value[mig] || !u->value[lists_profiles] || (kind > 1 && kind != 7)) return NOT_SUPPORTED;
  out->slices = kind == 1 ? 2 : 1;
  out->sms = u->value[sms] * out->slices / 2;
  out->mebibytes = u->value[mem_total] / 1048576 * out->slices / 2;
  snprintf(out->name, sizeof out->name, "MIG %ug.%ugb%s", out->slices, (unsigned)(out->mebibytes + 1023) / 1024, kind == 7 ? "+me" : "");
  return SUCCESS;
}

typedef struct { uint32_t pid; uint64_t bytes; uint32_t gi, ci; } Process;
static int list_processes(Unit *u, unsigned *count, Process *out) {
  unsigned room = *count;
  *count = u->value[process_count];
  if (*count > room) return NO_ROOM;
  for (unsigned i = 0; i < *count; i++) out[i] = (Process){u->pids[i], u->process_bytes[i]};
  return SUCCESS;
}
GETTER(ComputeRunningProcesses_v3, enter, Processes, (unsigned *count, Process *out), code = list_processes(u, count, out))
GETTER(ComputeRunningProcesses_v2, enter, ProcessesV2, (unsigned *count, Process *out), code = list_processes(u, count, out))
GETTER(GraphicsRunningProcesses_v3, enter, OtherProcesses, (unsigned *count, Process *out), *count = 0)
GETTER(MPSComputeRunningProcesses_v3, enter, OtherProcesses, (unsigned *count, Process *out), *count = 0)

typedef struct { uint32_t pid; uint64_t stamp; uint32_t sm, memory, encoder, decoder; } ProcessSample;
static int list_busy_processes(Unit *u, ProcessSample *out, unsigned *count) {
  if (!u->value[per_process]) return NOT_SUPPORTED;
  unsigned room = *count;
  *count = 0;
  for (int i = 0; i < 8; i++)
    if (u->process_busy[i] && (*count)++ < room) out[*count - 1] = (ProcessSample){u->pids[i] + u->value[pid_offset], 1, u->process_busy[i]};
  return !*count ? NOT_FOUND : *count > room ? NO_ROOM : SUCCESS;
}
GETTER(ProcessUtilization, on_whole, ProcessBusy, (ProcessSample *out, unsigned *count, uint64_t since), code = list_busy_processes(u, out, count))

/* Only the benchmarks' peers ask for these, and a missing symbol would cost them more than this answer. */
#define UNSUPPORTED(name) int nvmlDeviceGet##name(void) { return NOT_SUPPORTED; }
UNSUPPORTED(ComputeMode) UNSUPPORTED(DecoderUtilization) UNSUPPORTED(DisplayActive) UNSUPPORTED(DisplayMode)
UNSUPPORTED(DriverModel) UNSUPPORTED(DriverModel_v2) UNSUPPORTED(EncoderUtilization) UNSUPPORTED(FanSpeed)
UNSUPPORTED(MaxClockInfo) UNSUPPORTED(PerformanceState) UNSUPPORTED(PersistenceMode)
UNSUPPORTED(PowerManagementLimit) UNSUPPORTED(TotalEccErrors)
UNSUPPORTED(NvLinkVersion) UNSUPPORTED(MaxPcieLinkGeneration)

int nvmlGpmQueryDeviceSupport(Unit *u, unsigned *out) { CHECK(u, GpmSupport); out[1] = u->value[gpm]; return SUCCESS; }
int nvmlGpmSampleAlloc(GpmSample **sample) { CHECK(units, GpmAlloc); *sample = calloc(1, sizeof **sample); return SUCCESS; }
int nvmlGpmSampleFree(GpmSample *sample) { CHECK(units, GpmFree); free(sample); return SUCCESS; }
int nvmlGpmSampleGet(Unit *u, GpmSample *sample) {
  CHECK(u, GpmGet);
  *sample = (GpmSample){now(), u};
  return u->value[gpm] ? SUCCESS : NOT_SUPPORTED;
}
int nvmlGpmMigSampleGet(Unit *board, unsigned instance, GpmSample *sample) {
  CHECK(board, GpmGet);
  EACH(u) if (is_slice_of(u, board) && u->value[gi] == instance) { *sample = (GpmSample){now(), u}; return SUCCESS; }
  return BAD_ARGUMENT;
}

typedef struct { uint32_t id, code; double value; char *names[3]; } GpmMetric;
typedef struct { uint32_t version, count; GpmSample *older, *newer; GpmMetric metrics[]; } GpmQuery;
int nvmlGpmMetricsGet(GpmQuery *query) {
  static const int key_of[64] = {
      [1] = engine_active, [2] = sm_active, [3] = sm_occupancy, [5] = tensor_active, [10] = dram_active,
      [11] = fp64_active, [12] = fp32_active, [13] = fp16_active, [20] = pcie_tx, [21] = pcie_rx,
      [60] = nvlink_rx, [61] = nvlink_tx};
  Unit *u = query->newer->unit;
  int too_soon = query->newer->taken - query->older->taken <= 0.1 && !units->value[fast_clock];
  if (u != query->older->unit || too_soon) return BAD_ARGUMENT;
  CHECK(u, GpmMetrics);
  for (GpmMetric *m = query->metrics; m < query->metrics + query->count; m++) {
    int key = m->id < 64 ? key_of[m->id] : 0;
    m->code = key ? SUCCESS : NOT_SUPPORTED;
    m->value = u->value[key] / (m->id >= 20 ? 1048576 : 1);
  }
  return SUCCESS;
}
