# make MODEL=kws_ref_model.tflite CPU=cortex-m55 run
CPU ?= cortex-m4
BUILD ?= build/$(CPU)
MACHINE_cortex-m4 := mps2-an386
MACHINE_cortex-m55 := mps3-an547

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
BOARD := $(HERE)../cortex-m7
CC := arm-none-eabi-gcc
CFLAGS ?= -O2
CPU_FLAGS := -mcpu=$(CPU) -mthumb -mfloat-abi=hard -ffunction-sections -fdata-sections

ifndef MODEL
$(error Set MODEL to an int8 .tflite file)
endif

$(BUILD)/firmware.elf: $(HERE)main.c $(BOARD)/board.c $(BUILD)/model/lib0.c
	$(CC) $(CPU_FLAGS) $(CFLAGS) -I$(BOARD) -I$(BUILD)/model $^ $(BUILD)/model/lib1.c \
	  -nostartfiles -T$(BOARD)/mps2-an500.ld -Wl,--gc-sections -o $@

$(BUILD)/model/lib0.c: $(MODEL)
	ferrule-compile $< -o $(@D) --name keywords --embed-weights \
	  --target 'c_static -mcpu=$(CPU) -mfloat-abi=hard'

.PHONY: run
run: $(BUILD)/firmware.elf
	qemu-system-arm -machine $(MACHINE_$(CPU)) -display none -semihosting -kernel $<
