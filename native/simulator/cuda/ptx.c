#include "ptx.h"

#include <ctype.h>
#include <stdio.h>

#include "memory.h"

enum { MOST_VALUES = 64, MOST_INSTRUCTIONS = 64, MOST_PARAMETERS = 8, MOST_OPERANDS = 4, NAME_SIZE = 32 };
/* The first values. Registers and constants follow the parameters. */
enum { THREAD, WIDTH, BLOCK, FIRST_PARAMETER };

static const struct operation {
    const char *name;
    enum { MOVE, ADD, MULTIPLY, MULTIPLY_ADD, LOAD, STORE } kind;
    unsigned operands, bytes; /* of its result */
} operations[] = {
    {"mov.u32", MOVE, 2, 4},           {"mov.u64", MOVE, 2, 8},
    {"ld.param.u32", MOVE, 2, 4},      {"ld.param.u64", MOVE, 2, 8},
    {"cvta.to.global.u64", MOVE, 2, 8}, {"add.u32", ADD, 3, 4},
    {"add.u64", ADD, 3, 8},            {"mul.lo.u32", MULTIPLY, 3, 4},
    {"mul.wide.u32", MULTIPLY, 3, 8},  {"mad.lo.u32", MULTIPLY_ADD, 4, 4},
    {"ld.global.u32", LOAD, 2, 4},     {"st.global.u32", STORE, 2, 4},
};

struct program {
    unsigned value_count, parameter_count, instruction_count;
    char names[MOST_VALUES][NAME_SIZE];
    uint64_t values[MOST_VALUES];
    unsigned parameter_bytes[MOST_PARAMETERS];
    struct instruction {
        const struct operation *operation;
        unsigned operands[MOST_OPERANDS];
    } instructions[MOST_INSTRUCTIONS];
};

static const char SEPARATORS[] = " \t\r\n,[]";

static bool find_value(struct program *program, const char *name, unsigned *index) {
    for (*index = 0; *index < program->value_count; ++*index)
        if (strcmp(program->names[*index], name) == 0)
            return true;
    /* The other special registers, and addresses with an offset, are unknown here. */
    if (*index == MOST_VALUES || strlen(name) >= NAME_SIZE || strpbrk(name, ".+"))
        return false;
    strcpy(program->names[*index], name);
    program->values[*index] = isdigit(*name) ? strtoull(name, NULL, 0) : 0;
    program->value_count++;
    return true;
}

static bool add_parameter(struct program *program, const char *declaration) {
    char name[NAME_SIZE];
    unsigned bits, index;
    if (sscanf(declaration, " .param .u%u %31s", &bits, name) != 2 || bits > 64)
        return false;
    if (program->parameter_count == MOST_PARAMETERS || !find_value(program, name, &index))
        return false;
    program->parameter_bytes[program->parameter_count++] = bits / 8;
    return true;
}

static bool add_instruction(struct program *program, char *statement) {
    char *rest;
    const char *word = strtok_r(statement, SEPARATORS, &rest);
    if (!word || strcmp(word, ".reg") == 0 || strcmp(word, "ret") == 0)
        return true;
    const struct operation *operation = operations;
    while (operation < operations + COUNT_OF(operations) && strcmp(operation->name, word) != 0)
        operation++;
    if (operation == operations + COUNT_OF(operations) || program->instruction_count == MOST_INSTRUCTIONS)
        return false;
    struct instruction *instruction = &program->instructions[program->instruction_count++];
    instruction->operation = operation;
    for (unsigned i = 0; i < operation->operands; i++)
        if (!(word = strtok_r(NULL, SEPARATORS, &rest)) || !find_value(program, word, &instruction->operands[i]))
            return false;
    return true;
}

/* `text` begins after the kernel's opening parenthesis. */
static bool parse(struct program *program, char *text) {
    char *parameters = strsep(&text, ")");
    strsep(&text, "{");
    char *body = strsep(&text, "}");
    bool known = text != NULL;
    while (known && parameters)
        known = add_parameter(program, strsep(&parameters, ","));
    while (known && body)
        known = add_instruction(program, strsep(&body, ";"));
    return known;
}

uint64_t ptx_variable_bytes(const char *image) {
    uint64_t total = 0;
    for (const char *at = image; (at = strstr(at, ".global .align")); at++) {
        unsigned long long bytes;
        if (sscanf(at, ".global .align %*u .b8 %*[^[;][%llu]", &bytes) == 1)
            total += MIN(bytes, LARGEST + 1);
    }
    return total;
}

struct program *ptx_compile(const char *image, const char *name) {
    char heading[128];
    snprintf(heading, sizeof heading, ".entry %s(", name);
    const char *entry = strstr(image, heading);
    if (!entry)
        return NULL;
    struct program *program = must(malloc(sizeof *program));
    *program = (struct program){.value_count = FIRST_PARAMETER, .names = {"%tid.x", "%ntid.x", "%ctaid.x"}};
    char *text = must(strdup(entry + strlen(heading)));
    if (!parse(program, text)) {
        free(program);
        program = NULL;
    }
    free(text);
    return program;
}

static bool execute(const struct instruction *instruction, uint64_t *values, const struct device *device) {
    const unsigned *operands = instruction->operands, bytes = instruction->operation->bytes;
    uint64_t first = values[operands[1]], second = values[operands[2]], result = 0;
    void *memory;
    switch (instruction->operation->kind) {
    case MOVE:
        result = first;
        break;
    case ADD:
        result = first + second;
        break;
    case MULTIPLY:
        result = first * second;
        break;
    case MULTIPLY_ADD:
        result = first * second + values[operands[3]];
        break;
    case LOAD:
        if (!(memory = contents_at(first, bytes)))
            return false;
        memcpy(&result, memory, bytes);
        break;
    case STORE:
        if (!(memory = contents_at(values[operands[0]], bytes)))
            return false;
        first ^= device->flipped_bits;
        memcpy(memory, &first, bytes);
        return true;
    }
    values[operands[0]] = bytes == 4 ? (uint32_t)result : result;
    return true;
}

bool ptx_run(const struct program *program, const CUlaunchConfig *shape, void **parameters, const struct device *device) {
    uint64_t values[MOST_VALUES];
    memcpy(values, program->values, sizeof values);
    for (unsigned i = 0; i < program->parameter_count; i++)
        memcpy(&values[FIRST_PARAMETER + i], parameters[i], program->parameter_bytes[i]);
    values[WIDTH] = shape->blockDimX;
    for (values[BLOCK] = 0; values[BLOCK] < shape->gridDimX; values[BLOCK]++)
        for (values[THREAD] = 0; values[THREAD] < shape->blockDimX; values[THREAD]++)
            for (unsigned i = 0; i < program->instruction_count; i++)
                if (!execute(&program->instructions[i], values, device))
                    return false;
    return true;
}
