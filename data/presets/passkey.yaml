# A model that was trained on 2,048 tokens looks for a number in texts of up to four times that length.
model: HuggingFaceTB/SmolLM-135M
stages: none
max_new_tokens: 8
context: {factor: 4, method: dual-chunk}
data: {source: "passkey:1900", size: 10, heldout: 30, drop_overlap: false}
prompt: {style: plain, template: "{question} The pass key is the number", stop: ["."]}
eval: {sets: ["passkey:1900+4000+8000"], samples: 0, shots: 0}
