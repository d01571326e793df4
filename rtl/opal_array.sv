// A weight-stationary systolic array: int8 operands, int32 sums. docs/rtl.md has the protocol.
//
// Weights enter from the top, a row a cycle. Activations move right and sums move down, a cell a
// cycle, so cell (r, c) sees everything r + c cycles late. The ports are free of that skew.

module opal_array #(
    parameter int ROWS    = 32,
    parameter int COLS    = 32,
    parameter int MACS    = 4,   // Elements along K in each cell.
    parameter int PRELOAD = 1    // A second bank of weights loads while the first is in use.
) (
    input logic clk,
    input logic rst,

    input  logic                           w_valid,
    output logic                           w_ready,
    input  logic [COLS-1:0][MACS-1:0][7:0] w_data,

    input  logic                           a_valid,
    output logic                           a_ready,
    input  logic                           a_last,
    input  logic [ROWS-1:0][MACS-1:0][7:0] a_data,

    output logic                  c_valid,
    output logic [COLS-1:0][31:0] c_data
);
  localparam int LATENCY = ROWS + COLS - 1;

  logic [ROWS-1:0] next_row;  // One-hot: where the next weights go.
  logic loaded;  // A whole tile of weights waits for its first vector.
  logic streaming;  // Between a tile's first vector and its last.
  logic [LATENCY-1:0] in_flight;  // The top bit is the vector that has just left the cells.

  wire w_taken = w_valid && w_ready;
  wire a_taken = a_valid && a_ready;
  wire a_first = a_taken && !streaming;
  wire [LATENCY-1:0] in_cells = in_flight << 1;

  assign a_ready = loaded || streaming;
  // New weights may follow right behind the vector that moves the old ones to the working bank.
  assign w_ready = PRELOAD != 0 ? !loaded || a_first : !a_ready && in_cells == '0;
  assign c_valid = in_flight[LATENCY-1];

  always_ff @(posedge clk) begin
    if (rst) begin
      next_row  <= ROWS'(1);
      loaded    <= 1'b0;
      streaming <= 1'b0;
      in_flight <= '0;
    end else begin
      if (w_taken) next_row <= next_row << 1 | next_row >> (ROWS - 1);
      if (a_taken) streaming <= !a_last;
      loaded    <= (loaded && !a_first) || (w_taken && next_row[ROWS-1]);
      in_flight <= in_cells | LATENCY'(a_taken);
    end
  end

  logic [COLS-1:0][MACS-1:0][7:0] w_skewed;
  logic [COLS-1:0][31:0] sums[ROWS+1];
  assign sums[0] = '0;

  for (genvar r = 0; r < ROWS; r++) begin : g_row
    logic [MACS-1:0][7:0] a;
    logic first;
    opal_delay #(MACS * 8, r) skew_a (.clk, .in(a_data[r]), .out(a));
    opal_delay #(1, r) skew_first (.clk, .in(a_first), .out(first));
    opal_row #(COLS, MACS, PRELOAD) row (
        .clk, .a, .first, .load(w_taken && next_row[r]), .w(w_skewed),
        .above(sums[r]), .below(sums[r+1]));
  end

  for (genvar c = 0; c < COLS; c++) begin : g_column
    opal_delay #(MACS * 8, c) skew_w (.clk, .in(w_data[c]), .out(w_skewed[c]));
    opal_delay #(32, COLS - 1 - c) align (.clk, .in(sums[ROWS][c]), .out(c_data[c]));
  end
endmodule

// The parts stay in this file, so that a copy of it is a whole design.
// verilator lint_off DECLFILENAME

// A row of cells. They are a loop and not instances, which keeps a large array quick to compile.
module opal_row #(
    parameter int COLS    = 1,
    parameter int MACS    = 1,
    parameter int PRELOAD = 1
) (
    input  logic                           clk,
    input  logic [MACS-1:0][7:0]           a,
    input  logic                           first,  // `a` is the first vector of a tile.
    input  logic                           load,   // `w` is for this row.
    input  logic [COLS-1:0][MACS-1:0][7:0] w,
    input  logic [COLS-1:0][31:0]          above,
    output logic [COLS-1:0][31:0]          below
);
  logic [COLS-1:0][MACS-1:0][7:0] a_at, stored, stored_next, working, working_next;
  logic [COLS-1:0] first_at, load_at;
  logic [COLS-1:0][31:0] sum;

  opal_taps #(MACS * 8, COLS) pass_a (.clk, .in(a), .out(a_at));
  opal_taps #(1, COLS) pass_first (.clk, .in(first), .out(first_at));
  opal_taps #(1, COLS) pass_load (.clk, .in(load), .out(load_at));

  function automatic logic [31:0] dot(logic [MACS-1:0][7:0] x, logic [MACS-1:0][7:0] y);
    dot = '0;
    for (int i = 0; i < MACS; i++) dot += 32'(signed'(x[i])) * 32'(signed'(y[i]));
  endfunction

  // Without PRELOAD nothing reads `working`, and synthesis removes it.
  always_comb begin
    for (int c = 0; c < COLS; c++) begin
      stored_next[c]  = load_at[c] ? w[c] : stored[c];
      working_next[c] = PRELOAD == 0 || first_at[c] ? stored[c] : working[c];
      sum[c]          = above[c] + dot(a_at[c], working_next[c]);
    end
  end

  always_ff @(posedge clk) begin
    stored  <= stored_next;
    working <= working_next;
    below   <= sum;
  end
endmodule

// out[i] is `in` as it was i cycles ago.
module opal_taps #(
    parameter int WIDTH = 1,
    parameter int TAPS  = 1
) (
    input  logic                       clk,
    input  logic [WIDTH-1:0]           in,
    output logic [TAPS-1:0][WIDTH-1:0] out
);
  if (TAPS == 1) begin : g_wire
    wire unused_clk = clk;
    assign out = in;
  end else begin : g_registers
    logic [TAPS-2:0][WIDTH-1:0] earlier;
    always_ff @(posedge clk) earlier <= out[TAPS-2:0];
    assign out = {earlier, in};
  end
endmodule

// `out` is `in` as it was CYCLES cycles ago.
module opal_delay #(
    parameter int WIDTH  = 1,
    parameter int CYCLES = 0
) (
    input  logic             clk,
    input  logic [WIDTH-1:0] in,
    output logic [WIDTH-1:0] out
);
  if (CYCLES == 0) begin : g_wire
    wire unused_clk = clk;
    assign out = in;
  end else begin : g_registers
    logic [CYCLES*WIDTH-1:0] stages;
    always_ff @(posedge clk) stages <= (CYCLES * WIDTH)'({stages, in});
    assign out = stages[CYCLES*WIDTH-1-:WIDTH];
  end
endmodule
