"""Runs ONNX files in OpenCV or OpenVINO, in a process of its own, since a runtime may crash.

    python server.py OpenCV

It writes the runtime's version, and then answers each request `(path, inputs, output names)` with
the outputs or with the runtime's complaint, all as pickles on the standard streams.
"""

import os
import pickle
import sys


def opencv():
    os.environ["OPENCV_LOG_LEVEL"] = "SILENT"
    import cv2

    def run(path, feed, outputs):
        network = cv2.dnn.readNetFromONNX(path)
        network.enableWinograd(False)  # Its 6×6 tiles round by 2e-4 in a deep random network.
        for name, x in feed.items():
            # Otherwise the last of three axes may be taken for an image's channels.
            network.setInput(cv2.Mat(x, wrap_channels=False), name)
        return list(network.forward(outputs))

    cv2.setNumThreads(1)
    return cv2.__version__, run


def openvino():
    sys.modules["openvino_telemetry"] = None  # Importing OpenVINO would report to Intel.
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}

    def run(path, feed, outputs):
        results = core.compile_model(path, "CPU", settings)(feed)
        return [results[name] for name in outputs]

    return openvino.__version__, run


def serve(runtime):
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the runtime prints stays out of the replies.
    version, run = {"OpenCV": opencv, "OpenVINO": openvino}[runtime]()
    pickle.dump(version, replies)
    replies.flush()
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = run(*request)
        except Exception as error:
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
