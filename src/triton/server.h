// The part of Triton's backend interface, version 1, that pliant uses. The server that loads the
// backend has these functions, so nothing of Triton is needed to build it.
#ifndef PLIANT_TRITON_SERVER_H
#define PLIANT_TRITON_SERVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

// NULL is success. Whoever gets one deletes it or returns it.
typedef struct triton_error triton_error;
typedef struct triton_message triton_message;
typedef struct triton_backend triton_backend;
typedef struct triton_model triton_model;
typedef struct triton_instance triton_instance;
typedef struct triton_request triton_request;
typedef struct triton_response triton_response;
typedef struct triton_input triton_input;
typedef struct triton_output triton_output;

enum { TRITON_API_MAJOR = 1, TRITON_CONFIG_VERSION = 1 };
enum { TRITON_INTERNAL = 1, TRITON_INVALID = 3, TRITON_UNAVAILABLE, TRITON_UNSUPPORTED };
enum { TRITON_LOG_INFO, TRITON_LOG_WARNING, TRITON_LOG_ERROR };
enum { TRITON_MEMORY_CPU, TRITON_MEMORY_PINNED, TRITON_MEMORY_GPU };
enum { TRITON_KIND_CPU = 1, TRITON_KIND_GPU, TRITON_KIND_MODEL };
enum { TRITON_RELEASE_ALL = 1, TRITON_RESPONSE_FINAL = 1 };

triton_error *TRITONSERVER_ErrorNew(int code, const char *text);
void TRITONSERVER_ErrorDelete(triton_error *error);
const char *TRITONSERVER_ErrorMessage(triton_error *error);
triton_error *TRITONSERVER_LogMessage(int level, const char *file, int line, const char *text);
int TRITONSERVER_StringToDataType(const char *name);
triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **message, const char *text,
                                                        size_t size);
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **text,
                                                  size_t *size);
triton_error *TRITONSERVER_MessageDelete(triton_message *message);

triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
// The message stays the server's.
triton_error *TRITONBACKEND_BackendConfig(triton_backend *backend, triton_message **config);

triton_error *TRITONBACKEND_ModelBackend(triton_model *model, triton_backend **backend);
triton_error *TRITONBACKEND_ModelName(triton_model *model, const char **name);
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version);
triton_error *TRITONBACKEND_ModelRepository(triton_model *model, int *kind, const char **folder);
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *wanted);
// The message is the caller's, in both.
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version,
                                        triton_message **config);
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version,
                                           triton_message *config);
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state);
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state);

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model);
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, int *kind);
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *gpu);
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state);
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state);
// Times are in nanoseconds on the monotonic clock.
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance,
                                                          triton_request *request, bool succeeded,
                                                          uint64_t start, uint64_t run_start,
                                                          uint64_t run_end, uint64_t end);
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance,
                                                               uint64_t rows, uint64_t start,
                                                               uint64_t run_start, uint64_t run_end,
                                                               uint64_t end);

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name,
                                         triton_input **input);
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index,
                                              const char **name);
triton_error *TRITONBACKEND_RequestIsCancelled(triton_request *request, bool *cancelled);
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags);
// Any result may be NULL.
triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, int *type,
                                            const int64_t **shape, uint32_t *rank, uint64_t *size,
                                            uint32_t *pieces);
// Here and for an output, `memory` and `gpu` go in as a wish, and come out as the fact.
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t piece, const void **data,
                                        uint64_t *size, int *memory, int64_t *gpu);

triton_error *TRITONBACKEND_ResponseNew(triton_response **response, triton_request *request);
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **output,
                                           const char *name, int type, const int64_t *shape,
                                           uint32_t rank);
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t size,
                                         int *memory, int64_t *gpu);
// Takes the response, but not the error.
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags,
                                         triton_error *error);

// What the server calls.
triton_error *TRITONBACKEND_Initialize(triton_backend *backend);
triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle);
triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle);
triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle);
triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle);
// Unless it fails, it must answer and release every request.
triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **handles,
                                                 uint32_t count);

#pragma GCC visibility pop

#endif
