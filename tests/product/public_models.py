"""Lists the public quantized models."""

QUANTIZED_MODELS = [
    "mobilenet_v2_uint8",
    "mobilenet_v2_int8",
    "deeplabv3_dm05_uint8",
    "ssd_mobilenet_v1_uint8",
    "mlperf_resnet8_int8",
    "mlperf_kws_int8",
]
