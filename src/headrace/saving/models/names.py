"""The names of a SavedModel's files, tags, collections and signatures."""

SAVED_MODEL_SCHEMA_VERSION = 1
SAVED_MODEL_FILENAME_PB = "saved_model.pb"
SAVED_MODEL_FILENAME_PBTXT = "saved_model.pbtxt"
FINGERPRINT_FILENAME = "fingerprint.pb"
ASSETS_DIRECTORY = "assets"
DEBUG_DIRECTORY = "debug"
DEBUG_INFO_FILENAME_PB = "saved_model_debug_info.pb"
VARIABLES_DIRECTORY = "variables"
VARIABLES_FILENAME = "variables"

ASSETS_KEY = "saved_model_assets"
LEGACY_INIT_OP_KEY = "legacy_init_op"
MAIN_OP_KEY = "saved_model_main_op"

GPU = "gpu"
SERVING = "serve"
TPU = "tpu"
TRAINING = "train"

DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
INIT_OP_SIGNATURE_KEY = "__saved_model_init_op"
TRAIN_OP_SIGNATURE_KEY = "__saved_model_train_op"
CLASSIFY_INPUTS = "inputs"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
CLASSIFY_OUTPUT_CLASSES = "classes"
CLASSIFY_OUTPUT_SCORES = "scores"
PREDICT_INPUTS = "inputs"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"
PREDICT_OUTPUTS = "outputs"
REGRESS_INPUTS = "inputs"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"
REGRESS_OUTPUTS = "outputs"

# What `tensorflow_git_version` says in the models that `tf.saved_model.save` writes.
WRITER = "headrace"

# The identifiers of the user objects that loaders know.
GENERIC_OBJECT = "_generic_user_object"
DICT_OBJECT = "trackable_dict_wrapper"
LIST_OBJECT = "trackable_list_wrapper"
TUPLE_OBJECT = "trackable_tuple_wrapper"
SIGNATURE_MAP_OBJECT = "signature_map"
