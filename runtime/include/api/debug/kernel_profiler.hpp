// The markers of the vendor's profiler, as in a build without it. ttc.profile() needs none.
#pragma once

#include "ttc/kernel.h"

#define DeviceZoneScopedMainN(name)
#define DeviceZoneScopedMainChildN(name)
#define DeviceZoneScopedSumN1(name)
#define DeviceZoneScopedSumN2(name)
#define DeviceZoneScopedNIf(name, active)
#define DeviceTimestampedData(name, data) void(sizeof(data))
#define DeviceRecordEvent(event) void(sizeof(event))
#define DeviceValidateProfiler(condition) void(sizeof(condition))
#define DeviceZoneSetCounter(counter) void(sizeof(counter))
