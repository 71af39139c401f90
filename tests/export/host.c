/* Runs an exported OpenCL kernel. All that it knows of the kernel is in facts.h: the manifest's entries, pasted.
 * Usage: host SOURCE. Memory argument N is read from the file N.bin, and written back to it.
 * A fault is reported on standard error, with the status 3. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The few OpenCL 1.2 declarations that this needs, so that no headers have to be installed. */
typedef void *handle;
typedef struct { uint32_t order, type; } image_format;
typedef struct {
    uint32_t type;
    size_t width, height, depth, layers, row_pitch, slice_pitch;
    uint32_t levels, samples;
    handle buffer;
} image_description;
enum { ALL_DEVICES = -1u, COPY_HOST = 1 << 5, RGBA = 0x10B5, FLOAT = 0x10DE, IMAGE_2D = 0x10F1 };
int clGetPlatformIDs(uint32_t, handle *, uint32_t *);
int clGetDeviceIDs(handle, uint64_t, uint32_t, handle *, uint32_t *);
handle clCreateContext(void *, uint32_t, handle *, void *, void *, int *);
handle clCreateCommandQueue(handle, handle, uint64_t, int *);
handle clCreateProgramWithSource(handle, uint32_t, char **, size_t *, int *);
int clBuildProgram(handle, uint32_t, handle *, const char *, void *, void *);
handle clCreateKernel(handle, const char *, int *);
handle clCreateBuffer(handle, uint64_t, size_t, void *, int *);
handle clCreateImage(handle, uint64_t, image_format *, image_description *, void *, int *);
int clSetKernelArg(handle, uint32_t, size_t, const void *);
int clEnqueueNDRangeKernel(handle, handle, uint32_t, size_t *, size_t *, size_t *, uint32_t, void *, void *);
int clEnqueueReadBuffer(handle, handle, uint32_t, size_t, size_t, void *, uint32_t, void *, void *);

typedef struct { long batch, height, width, depth, channels, slices; } tensor;
typedef struct { long shape[4], size; } array;
typedef float float32_t;

#include "facts.h"

#define CHECK(condition) \
    if (!(condition)) { \
        fprintf(stderr, "failed: %s\n", #condition); \
        exit(1); \
    }

static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    CHECK(file && !fseek(file, 0, SEEK_END));
    *size = ftell(file);
    rewind(file);
    char *data = calloc(*size + 1, 1);
    CHECK(fread(data, 1, *size, file) == *size && !fclose(file));
    return data;
}

int main(int count, char **words) {
    launch.batch = BATCH;
#define REQUIRE(condition) CHECK(condition)
    REQUIREMENTS

    int error;
    size_t size;
    handle platform, device, memories[64];
    CHECK(count == 2 && !clGetPlatformIDs(1, &platform, NULL));
    CHECK(!clGetDeviceIDs(platform, ALL_DEVICES, 1, &device, NULL));
    handle context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
    handle queue = clCreateCommandQueue(context, device, 0, &error);
    char *source = read_file(words[1], &size), *data;
    handle program = clCreateProgramWithSource(context, 1, &source, NULL, &error);
    CHECK(!clBuildProgram(program, 1, &device, BUILD_OPTIONS, NULL, NULL));
    handle kernel = clCreateKernel(program, ENTRY_POINT, &error);
    CHECK(!error);

#define SCALAR(index, dtype, value) CHECK(!clSetKernelArg(kernel, index, sizeof(dtype##_t), &(dtype##_t){value}));
#define MEMORY(index, make) \
    data = read_file(#index ".bin", &size); \
    memories[index] = make; \
    CHECK(!error && !clSetKernelArg(kernel, index, sizeof(handle), &memories[index]));
#define BUFFER(index) MEMORY(index, clCreateBuffer(context, COPY_HOST, size, data, &error))
#define IMAGE(index, x, y) \
    MEMORY(index, clCreateImage(context, COPY_HOST, &(image_format){RGBA, FLOAT}, \
                                &(image_description){IMAGE_2D, x, y}, data, &error))
    struct { uint32_t site, tag; int64_t first, second, x, y, z, batch, unused; } fault = {0};
    handle record = clCreateBuffer(context, COPY_HOST, sizeof(fault), &fault, &error);
#define FAULTS(index) CHECK(!error && !clSetKernelArg(kernel, index, sizeof(handle), &record));
    BINDINGS

    size_t items[3] = {WORK_ITEMS}, group[3] = {GROUP};
    for (int axis = 0; axis < 3; axis++) {
        items[axis] = (items[axis] + group[axis] - 1) / group[axis] * group[axis];
    }
    CHECK(!clEnqueueNDRangeKernel(queue, kernel, 3, NULL, items, group, 0, NULL, NULL));

#define RESULT(index) \
    data = read_file(#index ".bin", &size); \
    CHECK(!clEnqueueReadBuffer(queue, memories[index], 1, 0, size, data, 0, NULL, NULL)); \
    CHECK(fwrite(data, 1, size, fopen(#index ".bin", "wb")) == size);
    RESULTS

    CHECK(!clEnqueueReadBuffer(queue, record, 1, 0, sizeof(fault), &fault, 0, NULL, NULL));
#define SITE(number, file, line, message) \
    if (fault.site == number) { \
        fprintf(stderr, "%s:%d: work item %ld ", file, line, (long)fault.x); \
        fprintf(stderr, message, (long)fault.first, (long)fault.second); \
        return 3; \
    }
    SITES
    return 0;
}
