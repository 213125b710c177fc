"""dcgm-exporter's series, made up in the shape in which it writes them."""

BOARD = "GPU-5fd4e1a0-0000-4000-8000-00000000000a"


def labels(gpu=0, host="node1", **more):
    uuid = BOARD if (gpu, host) == (0, "node1") else f"GPU-{host}-{gpu}"
    fixed = {"device": f"nvidia{gpu}", "modelName": "NVIDIA A100-SXM4-40GB", "Hostname": host}
    return {"gpu": str(gpu), "UUID": uuid, **fixed, **more}


def slice_labels(instance, profile, **more):
    return labels(GPU_I_ID=str(instance), GPU_I_PROFILE=profile, **more)


def selector(metric, labels, gap=","):
    return metric + "{" + gap.join(f'{name}="{value}"' for name, value in labels.items()) + "}"
