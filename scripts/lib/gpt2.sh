# shellcheck shell=bash

# use_gpt2 [MODEL_FOLDER]: sets $model to that folder, or else to a download of openai-community/gpt2 (550 MB), and
# puts a Python that can read it on the PATH.
use_gpt2() {
  model=${1:-}
  [[ -z $model || -d $model ]] || die "$model is not a folder"
  use_venv formats h5py numpy safetensors
  [[ -z $model ]] || return 0
  use_venv formats huggingface_hub
  model=$(python -c 'from huggingface_hub import hf_hub_download
print(hf_hub_download("openai-community/gpt2", "model.safetensors"))')
  model=$(dirname "$model")
}
