/* A stand-in for NVML. Device N is hot while a file named hot-N exists. */
#include <string.h>
#include <unistd.h>

static int hot(long device) { return !access(device ? "hot-1" : "hot-0", F_OK); }

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *device) {
    return *device = !strcmp(uuid, "GPU-1"), 0;
}
int nvmlDeviceGetIndex(long device, unsigned *index) { return *index = 4 + device, 0; }
int nvmlDeviceGetClockInfo(long device, int clock, unsigned *mhz) {
    return *mhz = hot(device) ? 990 : 1980, clock != 1;
}
int nvmlDeviceGetTemperature(long device, int sensor, unsigned *celsius) {
    return *celsius = hot(device) ? 91 : 60, sensor;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(long device, unsigned long long *reasons) {
    return *reasons = hot(device) ? 0x24 : 0x04, 0;
}
